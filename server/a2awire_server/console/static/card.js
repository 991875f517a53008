// Draws the agent's card, and the welcome of an empty chat.

import { access } from "./api.js";
import { excerpt } from "./data.js";
import { byId, el, facts, fill, link } from "./dom.js";
import { pretty } from "./format.js";

const WELCOME_EXAMPLES = 4;
// In force whether or not a caller asks for it.
const IDEMPOTENT_SEND = "urn:a2awire:idempotent-send:v1";

const tags = (words) => words?.length && el("span.tags", words.map((word) => el("span.tag", word)));
const section = (title, content) => content.length && [el("h2", title), content];

export function takesData(card) {
  const modes = [...card.defaultInputModes, ...card.skills.flatMap((s) => s.inputModes ?? [])];
  return modes.some((mode) => /^(\*\/\*|application\/(\*|json))\s*(;|$)/i.test(mode));
}

/** `onExample(text)` follows a click on an example, and `onExtensions` a change of those. */
export function drawCard(card, { onExample, onExtensions }) {
  const { name, version, description, skills, capabilities, provider } = card;
  const example = (text) => el("button.example", { onclick: () => onExample(text) }, text);
  document.title = `${name} · a2awire console`;
  byId("agent-name").textContent = name;
  Object.assign(byId("agent-version"), { textContent: version, hidden: false });

  const examples = skills.flatMap((skill) => skill.examples ?? []).slice(0, WELCOME_EXAMPLES);
  fill(byId("welcome"), el("h2", name), el("p", description), examples.map(example));

  const skillView = (skill) =>
    el(
      "section.entry",
      el("h3", skill.name),
      el("p", skill.description),
      tags(skill.tags),
      el("dl.facts", facts({ Takes: tags(skill.inputModes), Gives: tags(skill.outputModes) })),
      skill.examples?.map(example),
    );
  const offers = {
    streaming: capabilities.streaming,
    "push notifications": capabilities.pushNotifications,
    "extended card": capabilities.extendedAgentCard,
  };
  const about = facts({
    Provider: provider && link(provider.url, provider.organization),
    Docs: card.documentationUrl && link(card.documentationUrl),
    Takes: tags(card.defaultInputModes),
    Gives: tags(card.defaultOutputModes),
    Offers: tags(Object.keys(offers).filter((offer) => offers[offer])),
    Security: tags(Object.keys(card.securitySchemes ?? {})) || "No credentials",
  });
  const interfaces = card.supportedInterfaces.map((offered) => [
    el("dt", `${offered.protocolBinding} ${offered.protocolVersion}`),
    el("dd", el("code", offered.url), offered.tenant && el("span.tag", offered.tenant)),
  ]);
  const extensions = (capabilities.extensions ?? []).map((e) => extensionView(e, onExtensions));
  fill(
    byId("agent"),
    el("p.text", description),
    el("dl.facts", about),
    section("Skills", skills.map(skillView)),
    section("Interfaces", [el("dl.facts", interfaces)]),
    section("Extensions", extensions),
    el("details", el("summary", "The card as JSON"), excerpt(pretty(card))),
  );
}

function extensionView({ uri, description, required = false }, onExtensions) {
  const onchange = ({ target }) => {
    access.extensions[target.checked ? "add" : "delete"](uri);
    onExtensions();
  };
  const disabled = required || uri === IDEMPOTENT_SEND;
  const checked = disabled || access.extensions.has(uri);
  const box = el("input", { type: "checkbox", checked, disabled, onchange });
  const label = el("label", { title: "Ask for it on every call" }, box, el("code", uri));
  const note = [required && "Required.", description].filter(Boolean).join(" ");
  return el("section.entry", label, note && el("p", note));
}
