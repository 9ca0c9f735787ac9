// Pause, resume, promote and roll back: when each is offered, and what its dialog says will happen.

import { call, isUnconfirmed } from "./api.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { APPS, total } from "./rollout.js";
import { attempt, button } from "./widgets.js";

/** @import { Dialog } from "./dialog.js" */
/** @import { App, Revision } from "./types.js" */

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
 * @param {App} app
 * @returns {Action[]}
 */
function forward(app) {
  const { state, counts } = app;
  return [
    ...(state === "progressing" ? [pause(app)] : []),
    ...(state === "paused" ? [resume(app)] : []),
    ...(state === "progressing" || state === "paused" ? [promote(app)] : []),
    ...(state === "halted" || state === "rolled-back" || (state === "complete" && counts.failed) ? [retry(app)] : []),
  ];
}

/** @type {(app: App) => Action} */
const pause = ({ revision }) => ({
  key: `pause-${revision}`,
  verb: "pause",
  label: "Pause",
  question: `Pause the rollout of revision ${revision}?`,
  effects: ["No further cluster starts it until you resume. Those that have started go on, and keep it."],
});

/** @type {(app: App) => Action} */
const resume = ({ revision, wave, waves, rollout }) => ({
  key: `resume-${revision}-${wave}`,
  verb: "resume",
  label: "Resume",
  question: `Resume the rollout of revision ${revision}?`,
  effects: [
    `It goes on from wave ${wave} of ${waves}.`,
    rollout.manual && wave < waves && "If that wave only waits to be promoted, the next one starts at once.",
  ],
  body: {},
});

/** @type {(app: App) => Action} */
function retry({ revision, state, counts: { failed } }) {
  const where = failed && state !== "rolled-back" && `at ${count(failed, "cluster")} where it failed`;
  return {
    key: `retry-${revision}-${state}`,
    verb: "resume",
    label: "Resume",
    question: `Try revision ${revision} again?`,
    effects: [
      where
        ? `It is applied again ${where}${state === "halted" ? ", and the rollout goes on" : ""}.`
        : "It is rolled out again, from the first wave.",
      "The revision is the same, so it will fail again unless the cause has gone.",
    ],
    body: {},
  };
}

/** @type {(app: App) => Action} */
function promote({ revision, wave, waves, waveCounts }) {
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
        ? `Wave ${next + 1} starts at once, and takes revision ${revision} to ${more}.`
        : `No cluster is in a later wave, so the rollout of revision ${revision} is complete at once.`,
      unproven > 0 && `${count(unproven, "cluster")} of wave ${wave} ${unproven === 1 ? "is" : "are"} not healthy yet.`,
    ],
    isRisky: unproven > 0,
  };
}

/** @type {(app: App, to: Revision) => Action} */
function rollBack(app, { revision, state }) {
  const others = app.running.reduce((sum, it) => sum + (it.revision === revision ? 0 : it.clusters), 0);
  const going = `${count(others, "cluster")} ${others === 1 ? "goes" : "go"}`;
  return {
    key: `rollback-${app.revision}-${revision}`,
    verb: "rollback",
    label: "Roll back",
    question: `Roll ${app.name} back to revision ${revision}?`,
    effects: [
      others > 0
        ? `${going} back to it at once, with no waves and no wait for a window.`
        : `No cluster runs another revision now. It takes the place of revision ${app.revision} as the one to run.`,
      others > 0 && "Any that is offline or in maintenance follows when it returns.",
      state !== "complete" && `The last rollout of revision ${revision} was not completed.`,
    ],
    body: { to: revision },
    isRisky: true,
  };
}

/** The buttons of one app's page, and their dialog. */
export class Controls {
  /** @type {Map<string, Action>} */
  #allowed = new Map();
  /** @type {{key: string, withdraw: () => void} | undefined} What the dialog last asked about. */
  #offered;

  /**
   * @param {string} name
   * @param {Dialog} dialog
   * @param {HTMLElement} refusal Where the root's refusal is told.
   * @param {() => void} changed
   */
  constructor(name, dialog, refusal, changed) {
    this.path = `${APPS}/${encodeURIComponent(name)}`;
    this.dialog = dialog;
    this.refusal = refusal;
    this.changed = changed;
  }

  /**
   * An open dialog stays open, but can no longer be confirmed once it asks about a wave or revision that is past.
   * @param {App} app
   * @param {Revision[]} history
   */
  update(app, history) {
    const earlier = history.filter(({ revision }) => revision < app.revision);
    const actions = app.mayChange && !app.deleting ? [...forward(app), ...earlier.map((to) => rollBack(app, to))] : [];
    this.#allowed = new Map(actions.map((action) => [action.key, action]));
    if (this.#offered && !this.#allowed.has(this.#offered.key)) this.#offered.withdraw();
  }

  /** Changes whenever the buttons must be drawn again. */
  get signature() {
    return [...this.#allowed.keys()];
  }

  /**
   * Its **Roll back** goes where `app rollback` would: to the last earlier revision that was completed.
   * @param {App} app
   * @param {Revision[]} history Newest first.
   */
  buttons(app, history) {
    const earlier = history.filter(({ revision }) => revision < app.revision);
    const last =
      earlier.find(({ revision }) => revision === app.completed) ?? earlier.find(({ state }) => state === "complete");
    // Pause and Resume take each other's place, and so share the key that keeps the focus.
    const keyOf = (/** @type {Action} */ { verb }) => (verb === "pause" || verb === "resume" ? "pause-resume" : verb);
    return [...forward(app), ...(last ? [rollBack(app, last)] : [])].map((it) => this.#button(it, keyOf(it), it.label));
  }

  /**
   * @param {App} app
   * @param {Revision} to
   */
  rollBackButton(app, to) {
    const element = this.#button(rollBack(app, to), `rollback-to-${to.revision}`, "Roll back to this");
    return element && Object.assign(element, { ariaLabel: `Roll back to this revision, ${to.revision}` });
  }

  /** @type {(action: Action, key: string, label: string) => HTMLElement | false} */
  #button(action, key, label) {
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
        const risks = `The app ${error.message.replace(/; [^;]*--yes[^;]*$/, "")}.`;
        this.#offer({ ...action, effects: [risks], body: { yes: true }, isRisky: true });
      }),
    );
    this.changed();
  }
}
