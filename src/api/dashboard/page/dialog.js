// A view's modal dialog. It lies outside whatever is drawn again, so an update never closes it.

import { fill, h } from "./dom.js";
import { button } from "./widgets.js";

/** @import { Child } from "./dom.js" */

export class Dialog {
  element = h("dialog", { "aria-labelledby": "dialog-title" });
  /** The `data-key` of the button that opened it. */
  #opener = "";

  constructor() {
    // The browser would give the focus back to that button, but an update may have replaced it.
    this.element.addEventListener("close", () => {
      const opener = document.querySelector(`[data-key="${CSS.escape(this.#opener)}"]`);
      if (opener instanceof HTMLElement && !this.element.open) opener.focus({ preventScroll: true });
    });
  }

  /**
   * **Close** comes first and has the focus, so a stray Enter changes nothing.
   * @param {string} heading
   * @param {HTMLElement} body
   * @param {Child[]} actions
   */
  show(heading, body, ...actions) {
    this.#opener = document.activeElement?.getAttribute("data-key") ?? "";
    const close = button("close", () => this.close(), "Close");
    const buttons = h("div", { class: "group" }, close, ...actions);
    fill(this.element, h("h2", { id: "dialog-title" }, heading), body, buttons);
    this.element.showModal();
    close.focus({ preventScroll: true });
  }

  close() {
    this.element.close();
  }
}
