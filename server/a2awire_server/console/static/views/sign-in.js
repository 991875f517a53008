// The dialog that asks for a key or token.

import { byId, fill, say, whenChanged } from "../dom.js";

/** The dialog. It outlasts sessions, and is emptied whenever it opens or closes. */
export class SignInView {
  #model;
  #dialog = byId("credentials");
  #form = this.#dialog.querySelector("form");

  constructor(model) {
    this.#model = model;
    const { scheme, secret, dismiss } = this.#form.elements;
    dismiss.onclick = this.#dialog.oncancel = () => model.dismissSignIn();
    this.#form.onsubmit = async (event) => {
      event.preventDefault();
      await model.trySigningIn(model.ways[scheme.selectedIndex], secret.value);
      if (model.signIn.open) secret.select();
    };
  }

  #drawOpen = whenChanged((open) => {
    this.#form.reset();
    if (!open) return this.#dialog.close();
    fill(
      this.#form.elements.scheme,
      this.#model.ways.map((way) => new Option(way.label)),
    );
    this.#dialog.showModal();
  });

  draw() {
    const { open, problem } = this.#model.signIn;
    say(byId("credentials-error"), problem);
    this.#drawOpen(open);
  }
}
