// What one cluster answered to a task, laid out for reading.

import { h } from "./dom.js";
import { capital } from "./format.js";

/** @import { Ending, Ran, Result } from "./types.js" */

/** Deeper levels are not indented further, so that no answer can grow without bound. */
const MAX_INDENT = 20;

/**
 * How an action ended, in the words of the command line.
 * @param {Ending} ending
 */
export function endingOf({ exitCode, signal, timedOut }) {
  if (timedOut) return "timed out";
  if (exitCode !== null) return `exit ${exitCode}`;
  return signal === null ? "ended" : `signal ${signal}`;
}

/** @param {Result} result */
export const answer = (result) => h("div", { class: "stack" }, ...(result.ran ? output(result.ran) : body(result)));

/** @param {Ran} ran */
function output(ran) {
  /** @type {(heading: string, text: string) => HTMLElement | ""} */
  const stream = (heading, text) => text && h("div", {}, h("h3", {}, heading), h("pre", { tabindex: 0 }, text));
  return [
    h("p", {}, `${capital(endingOf(ran))}${ran.stdout || ran.stderr ? "" : ", with no output"}.`),
    ran.truncated && h("p", { class: "dim" }, "The middle of the output is left out."),
    stream("Standard output", ran.stdout),
    stream("Standard error", ran.stderr),
  ];
}

/** @param {Result} result */
const body = ({ body, bodyBase64, truncated }) => [
  bodyBase64 && h("p", { class: "dim" }, "It is not text, so it is shown in base64."),
  truncated &&
    h("p", { class: "dim" }, "This is only its start. ", h("code", {}, "task get"), " prints all that is kept."),
  h("pre", { tabindex: 0 }, bodyBase64 ?? (body ? indented(body) : "(empty)")),
];

/**
 * JSON with a line for each value, and any other text as it is. Printing it anew would round its large numbers.
 * @param {string} text
 */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = (/** @type {number} */ change) => `\n${"  ".repeat(Math.min((depth += change), MAX_INDENT))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    return token === ":" ? ": " : token.trim();
  });
}
