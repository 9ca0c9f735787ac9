// Makes a token, and shows the line that joins a site with it.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { feed } from "./feed.js";
import { count, date } from "./format.js";
import { alertBox, attempt, copyable } from "./widgets.js";

/** @import { Fleet, Token } from "./types.js" */

/**
 * @param {HTMLElement} main
 * @param {Fleet} fleet
 */
export function showJoin(main, fleet) {
  const name = h("input", { name: "name", placeholder: "shop-1", autocomplete: "off", spellcheck: "false" });
  const parent = h("input", { name: "parent", placeholder: "root", autocomplete: "off", spellcheck: "false" });
  const labels = h("input", { name: "labels", placeholder: "city=oslo, tier=gold", spellcheck: "false" });
  const uses = h("input", { name: "uses", type: "number", min: 1, value: 1 });
  const ttl = h("input", { name: "ttl", value: "24h", required: true });
  const relay = h("input", { name: "relay", type: "checkbox" });
  const [fault, outcome] = [alertBox(), h("div", { tabindex: -1 })];
  const form = h(
    "form",
    { class: "card" },
    field("Name", name, "If empty, the site takes its host's name."),
    field("Parent", parent, "The cluster that the site dials."),
    field("Labels", labels, "Given to each site that joins."),
    field("Sites that may join", uses, "If empty, any number."),
    field("Token lasts", ttl, "Such as 30m, 24h or 7d."),
    h(
      "label",
      { class: "check" },
      relay,
      "Grant the relay role: other sites may fail over to it, and so must trust it.",
    ),
    h("div", {}, h("button", { class: "primary" }, "Make the line")),
  );

  const make = async () => {
    fill(outcome);
    const address = addressOf(parent.value.trim() || "root", fleet);
    const wanted = { name: name.value.trim() || null, labels: parseLabels(labels.value), relay: relay.checked };
    const body = { ...wanted, ttl: ttl.value.trim(), uses: uses.value ? uses.valueAsNumber : null };
    fill(outcome, describe(await call("/v1/tokens", { method: "POST", body }), address));
    outcome.focus();
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(fault, make);
  });
  main.append(h("div", { class: "title" }, h("h1", {}, "Join a site")), form, fault, outcome);
}

/**
 * @param {string} label
 * @param {HTMLElement} input
 * @param {string} hint
 */
const field = (label, input, hint) => h("label", {}, label, input, h("small", { class: "dim" }, hint));

/**
 * @param {string} name
 * @param {Fleet} fleet
 */
function addressOf(name, fleet) {
  const cluster = name === "root" ? { address: fleet.address, plain: false } : feed.clusters.get(name);
  if (!cluster) throw new Error(`there is no cluster named ${name}; name another parent, or none for the root`);
  if (!cluster.address || cluster.plain) throw new Error(`${name} takes no enrolled children; name another parent`);
  return cluster.address;
}

/** @param {string} text */
function parseLabels(text) {
  const pairs = text
    .replace(/\s*=\s*/g, "=")
    .split(/[,\s]+/)
    .filter(Boolean)
    .map((item) => item.split("="));
  const odd = pairs.find((pair) => pair.length !== 2);
  if (odd) throw new Error(`“${odd.join("=")}” is not a label; write KEY=VALUE`);
  return Object.fromEntries(pairs);
}

/**
 * A parent's address is that site's own word, and the line is run in a shell.
 * @param {string} word
 */
const quoted = (word) => (/^[\w.:/-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/**
 * @param {Token} token
 * @param {string} address
 */
function describe({ token, name, expires, uses }, address) {
  const words = ["clustercontroller", ...(name ? ["-n", name] : []), "-p", address, "--token", token];
  const limit = uses === null ? "any number of sites" : count(uses, "site");
  return h(
    "section",
    { class: "card" },
    h("h2", {}, "Run this on the site"),
    copyable(words.map(quoted).join(" ")),
    h("p", { class: "dim remark" }, `It joins ${limit}, until ${date(expires)}. The token is not shown again.`),
  );
}
