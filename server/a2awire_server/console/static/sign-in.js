// Asks for a key or token, in the forms that the card names. It is kept in memory only.

import { access, tryCredential } from "./api.js";
import { byId, fill, say } from "./dom.js";

const BEARER = { label: "Bearer token", header: "Authorization", prefix: "Bearer " };

export class SignIn {
  #dialog = byId("credentials");
  #fields = this.#dialog.querySelector("form").elements;
  #ways;
  #optional;
  #onChange;

  constructor(card, onChange) {
    const ways = Object.values(card.securitySchemes ?? {}).flatMap(waysToSend);
    this.#ways = [...new Map(ways.map((way) => [way.label, way])).values()];
    this.#optional = (card.securityRequirements ?? [{}]).some(({ schemes = {} }) =>
      Object.keys(schemes).every((name) => !waysToSend(card.securitySchemes[name]).length),
    );
    this.#onChange = onChange;
    fill(this.#fields.scheme, this.#ways.map((way) => new Option(way.label)));
    this.#fields.dismiss.onclick = () => this.#dialog.close();
    this.#dialog.onsubmit = (event) => this.#submit(event);
    byId("sign-in").onclick = () => this.ask();
    byId("sign-out").onclick = () => this.#use(null);
    access.onUnauthenticated = (error) => this.#refused(error);
    this.#drawButtons();
  }

  /** Whether calls would be refused for want of a credential. */
  get needed() {
    return !this.#optional && !access.credential;
  }

  ask(problem = "") {
    if (!this.#ways.length || this.#dialog.open) return;
    say(byId("credentials-error"), problem);
    this.#dialog.showModal();
  }

  #refused(error) {
    const expired = access.credential;
    if (expired) this.#use(null);
    this.ask(expired ? error.message : "");
  }

  async #submit(event) {
    event.preventDefault();
    const { scheme, secret } = this.#fields;
    const { encode = (typed) => typed, ...way } = this.#ways[scheme.selectedIndex];
    try {
      const credential = { ...way, secret: encode(secret.value.trim()) };
      if (/[^ -~]/.test(credential.secret)) throw new Error("A key or token is plain ASCII");
      await tryCredential(credential);
      secret.value = "";
      this.#dialog.close();
      this.#use(credential);
    } catch (error) {
      say(byId("credentials-error"), error.message);
      secret.select();
    }
  }

  #use(credential) {
    access.credential = credential;
    this.#drawButtons();
    this.#onChange();
  }

  #drawButtons() {
    byId("sign-in").hidden = Boolean(access.credential) || !this.#ways.length;
    byId("sign-out").hidden = !access.credential;
  }
}

/** None for what a browser sends by itself: cookies and client certificates. */
function waysToSend(scheme) {
  const { apiKeySecurityScheme: key, httpAuthSecurityScheme: http } = scheme;
  if (key?.location === "header") {
    return [{ label: `API key (${key.name})`, header: key.name, prefix: "" }];
  }
  if (http?.scheme.toLowerCase() === "basic") {
    const encode = (typed) => btoa(String.fromCharCode(...new TextEncoder().encode(typed)));
    return [{ ...BEARER, label: "Basic (name:password)", prefix: "Basic ", encode }];
  }
  if (http && http.scheme.toLowerCase() !== "bearer") {
    return [{ ...BEARER, label: http.scheme, prefix: `${http.scheme} ` }];
  }
  return http || scheme.oauth2SecurityScheme || scheme.openIdConnectSecurityScheme ? [BEARER] : [];
}
