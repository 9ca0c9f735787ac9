// Pause, resume, promote and roll back: when each is offered, and what its dialog says will happen.

import { call, isUnconfirmed } from "./api.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { nounOf, subjectOf, total } from "./rollout.js";
import { attempt, button } from "./widgets.js";

/** @import { Dialog } from "./dialog.js" */
/** @import { Rollout } from "./types.js" */

/**
 * @typedef {object} Action
 * @property {string} key Also its button's. It holds whatever must still be true when the action is confirmed.
 * @property {"pause" | "resume" | "promote" | "rollback"} verb
 * @property {string} label
 * @property {string} question
 * @property {(string | false)[]} effects
 * @property {object} [body]
 * @property {boolean} [isRisky]
 */

/**
 * What the state of the rollout allows, but for going back.
 * @param {Rollout} it
 * @returns {Action[]}
 */
export function forward(it) {
  const { state, counts } = it;
  return [
    ...(state === "progressing" ? [pause(it)] : []),
    ...(state === "paused" ? [resume(it)] : []),
    ...(state === "progressing" || state === "paused" ? [promote(it)] : []),
    ...(state === "halted" || state === "rolled-back" || (state === "complete" && counts.failed) ? [retry(it)] : []),
  ];
}

/** @type {(it: Rollout) => Action} */
const pause = (it) => ({
  key: `pause-${it.revision}`,
  verb: "pause",
  label: "Pause",
  question: `Pause the rollout of ${subjectOf(it)}?`,
  effects: ["No further cluster starts it until you resume. Those that have started go on, and keep it."],
});

/** @type {(it: Rollout) => Action} */
const resume = (it) => ({
  key: `resume-${it.revision}-${it.wave}`,
  verb: "resume",
  label: "Resume",
  question: `Resume the rollout of ${subjectOf(it)}?`,
  effects: [
    `It goes on from wave ${it.wave} of ${it.waves}.`,
    it.rollout.manual && it.wave < it.waves && "If that wave only waits to be promoted, the next one starts at once.",
  ],
  body: {},
});

/** @type {(it: Rollout) => Action} */
function retry(it) {
  const [{ revision, state }, { failed }] = [it, it.counts];
  const where = failed && state !== "rolled-back" && `at ${count(failed, "cluster")} where it failed`;
  return {
    key: `retry-${revision}-${state}`,
    verb: "resume",
    label: "Resume",
    question: `Try ${subjectOf(it)} again?`,
    effects: [
      where
        ? `It is applied again ${where}${state === "halted" ? ", and the rollout goes on" : ""}.`
        : "It is rolled out again, from the first wave.",
      `The ${nounOf(it)} is the same, so it will fail again unless the cause has gone.`,
    ],
    body: {},
  };
}

/** @type {(it: Rollout) => Action} */
function promote(it) {
  const { revision, wave, waves, waveCounts } = it;
  const current = waveCounts[wave - 1] ?? {};
  const unproven = total(current) - (current.healthy ?? 0);
  // The root passes over a wave that has no clusters.
  const next = waveCounts.findIndex((counts, place) => place >= wave && total(counts) > 0);
  const more = count(total(waveCounts[next] ?? {}), "more cluster");
  return {
    key: `promote-${revision}-${wave}`,
    verb: "promote",
    label: "Promote",
    question: `Pass wave ${wave} of ${waves} now?`,
    effects: [
      next >= 0
        ? `Wave ${next + 1} starts at once, and takes ${subjectOf(it)} to ${more}.`
        : `No cluster is in a later wave, so the rollout of ${subjectOf(it)} is complete at once.`,
      unproven > 0 && `${count(unproven, "cluster")} of wave ${wave} ${unproven === 1 ? "is" : "are"} not healthy yet.`,
    ],
    isRisky: unproven > 0,
  };
}

/** The buttons of one rollout, and their dialog. */
export class Controls {
  /** @type {Map<string, Action>} */
  #allowed = new Map();
  /** @type {{key: string, withdraw: () => void} | undefined} What the dialog last asked about. */
  #offered;

  /**
   * @param {"app" | "upgrade"} kind
   * @param {string} path
   * @param {Dialog} dialog
   * @param {HTMLElement} refusal Where the root's refusal is told.
   * @param {() => void} changed
   */
  constructor(kind, path, dialog, refusal, changed) {
    this.kind = kind;
    this.path = path;
    this.dialog = dialog;
    this.refusal = refusal;
    this.changed = changed;
  }

  /**
   * An open dialog stays open, but can no longer be confirmed once it asks about a wave or revision that is past.
   * @param {Action[]} actions
   */
  allow(actions) {
    this.#allowed = new Map(actions.map((action) => [action.key, action]));
    if (this.#offered && !this.#allowed.has(this.#offered.key)) this.#offered.withdraw();
  }

  /** Changes whenever the buttons must be drawn again. */
  get signature() {
    return [...this.#allowed.keys()];
  }

  /**
   * Those of the actions that are allowed.
   * @param {Action[]} actions
   */
  buttons(actions) {
    // Pause and Resume take each other's place, and so share the key that keeps the focus.
    const keyOf = (/** @type {Action} */ { verb }) => (verb === "pause" || verb === "resume" ? "pause-resume" : verb);
    return h("div", { class: "group" }, ...actions.map((it) => this.button(it, keyOf(it), it.label)));
  }

  /** @type {(action: Action, key: string, label: string) => HTMLElement | false} */
  button(action, key, label) {
    // The counts in the dialog are those of the click, and not those of when the button was drawn.
    const offer = () => this.#offer(this.#allowed.get(action.key) ?? action);
    return this.#allowed.has(action.key) && button(key, offer, label);
  }

  /** @param {Action} action */
  #offer(action) {
    const outdated = h("p", { class: "notice warn", role: "alert" });
    const confirm = button("confirm", () => confirm.ariaDisabled === "true" || this.#send(action), action.label);
    confirm.className = action.isRisky ? "danger" : "primary";
    const withdraw = () => {
      this.#offered = undefined;
      confirm.ariaDisabled = "true";
      fill(outdated, "The rollout has changed since you opened this. Close it, and look again.");
    };
    this.#offered = { key: action.key, withdraw };
    const effects = action.effects.map((effect) => effect && h("p", {}, effect));
    this.dialog.show(action.question, h("div", { class: "stack" }, ...effects, outdated), confirm);
  }

  /** @param {Action} action */
  async #send(action) {
    this.dialog.close();
    await attempt(this.refusal, () =>
      call(`${this.path}/${action.verb}`, { method: "POST", body: action.body }).catch((error) => {
        if (action.verb !== "resume" || !isUnconfirmed(error)) throw error;
        // After a restore, only the root knows what would go back or be removed. Its last clause is about `--yes`.
        const risks = `The ${this.kind} ${error.message.replace(/; [^;]*--yes[^;]*$/, "")}.`;
        this.#offer({ ...action, effects: [risks], body: { yes: true }, isRisky: true });
      }),
    );
    this.changed();
  }
}
