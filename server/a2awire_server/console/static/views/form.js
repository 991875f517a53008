// Forms, drawn from a JSON Schema: of a question, and of an agent's typed input.

import { button, el, say, setValue } from "../dom.js";
import { fieldOf, heldBy } from "../model/schema.js";

const INPUT_TYPES = {
  date: "date",
  time: "time",
  email: "email",
  uri: "url",
  password: "password",
};
const HINTS = { lines: "One on each line", json: "JSON" };
const FORMATS = { "date-time": "2030-01-31T09:00:00Z", duration: "PT1H30M" };

let ids = 0;

/** The controls of a schema. `onEdit(path, held)` follows every change. */
export class FieldsView {
  #draws = [];
  #onEdit;

  constructor(schema, onEdit) {
    this.#onEdit = onEdit;
    const field = fieldOf(schema);
    const about = field.members && field.description && el("p.hint", field.description);
    this.node = el("div.fields", about, field.members ? this.#members(field) : this.#field(field));
  }

  draw(values) {
    for (const draw of this.#draws) draw(values);
  }

  #members({ members }) {
    return members.map(([, member]) => this.#field(member));
  }

  #field(field) {
    const { kind, label, description, required, nullable } = field;
    const id = `field-${ids++}`;
    const about = description && el("p.hint", { id: `${id}-about` }, description);
    const mayBeEmpty = !required || nullable || kind === "flag";
    const looksEmpty = kind !== "flag" && !heldBy(field, {}).length;
    const optional = mayBeEmpty && looksEmpty && el("span.hint", "optional");
    if (kind === "group" || kind === "choices") {
      const inner = kind === "group" ? el("div.fields", this.#members(field)) : this.#ticks(field);
      return el(`fieldset.${kind}`, el("legend", label, " ", optional), about, inner);
    }
    const control = Object.assign(this.#control(field), { id, ariaRequired: String(!mayBeEmpty) });
    if (about) control.setAttribute("aria-describedby", about.id);
    const name = el("label", { htmlFor: id }, label);
    if (kind === "flag") return el("div.field", el("div.name", control, name), about);
    return el("div.field", el("div.name", name, optional), control, about);
  }

  #control(field) {
    const { kind, path, schema, options } = field;
    if (kind === "flag") {
      const box = el("input", { type: "checkbox", oninput: () => this.#onEdit(path, box.checked) });
      this.#draws.push((values) => (box.checked = heldBy(field, values)));
      return box;
    }
    let control;
    if (kind === "choice") {
      control = el(
        "select",
        new Option("", ""),
        options.map((value, index) => new Option(nameOf(value), index)),
      );
    } else if (kind === "integer" || kind === "number") {
      // Not type="number", which reads "1,5" by the browser's language and says nothing.
      control = el("input", { type: "text", autocomplete: "off", placeholder: rangeOf(schema) });
    } else if (Object.hasOwn(INPUT_TYPES, schema.format)) {
      control = el("input", { type: INPUT_TYPES[schema.format] });
    } else {
      const example = Object.hasOwn(FORMATS, schema.format) ? FORMATS[schema.format] : "";
      control = el(`textarea.${kind}`, { rows: 1, placeholder: HINTS[kind] ?? example });
      if (kind === "string") control.onkeydown = submitOnEnter;
    }
    control.oninput = () => this.#onEdit(path, control.value);
    this.#draws.push((values) => setValue(control, heldBy(field, values)));
    return control;
  }

  #ticks(field) {
    const ticked = () => boxes.flatMap((box, index) => (box.checked ? [index] : []));
    const oninput = () => this.#onEdit(field.path, ticked());
    const boxes = field.options.map(() => el("input", { type: "checkbox", oninput }));
    this.#draws.push((values) => {
      for (const [index, box] of boxes.entries())
        box.checked = heldBy(field, values).includes(index);
    });
    return el(
      "div.ticks",
      boxes.map((box, index) => el("label", box, nameOf(field.options[index]))),
    );
  }
}

export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) event.target.form.requestSubmit();
}

function nameOf(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return typeof value === "string" ? value : JSON.stringify(value);
}

function rangeOf({ minimum, maximum, exclusiveMinimum, exclusiveMaximum }) {
  const bounds = {
    "at least": minimum,
    above: exclusiveMinimum,
    "at most": maximum,
    below: exclusiveMaximum,
  };
  const given = Object.entries(bounds).filter(([, bound]) => bound !== undefined);
  return ["A number", ...given.map((words) => words.join(" "))].join(", ");
}

/** How a send stands: what went wrong, or that it is taking long. */
export class SendingView {
  #sending;
  #problem = el("div.error", { role: "alert" });
  #slow;

  constructor(sending) {
    this.#sending = sending;
    const stop = button("Stop waiting", () => sending.stopWaiting());
    this.#slow = el("div.notice", el("span", "The server has not answered yet."), stop);
    this.node = el("div.sending", this.#problem, this.#slow);
  }

  draw() {
    const { problem, slow } = this.#sending;
    say(this.#problem, problem);
    this.#slow.hidden = !slow;
    this.node.hidden = !problem && !slow;
  }
}

/** The form of one question. The next question gets a new one. */
export class QuestionView {
  #answer;
  #fields = null;
  #sending;
  #buttons;

  constructor(draft, entry) {
    const { question } = entry;
    const answer = (this.#answer = draft.answerTo(entry));
    const edit = (path, held) => draft.editAnswer(answer, { ...answer.values, [path]: held });
    const send = () => draft.sendAnswer(entry.id, question, answer);
    const field = fieldOf(question.form);
    if (field.kind === "flag") {
      const choose = (value) => () => {
        edit(field.path, value);
        send();
      };
      this.#buttons = [
        el("button.primary", { type: "button", onclick: choose(true) }, "Yes"),
        el("button", { type: "button", onclick: choose(false) }, "No"),
      ];
    } else {
      this.#fields = new FieldsView(question.form, edit);
      this.#buttons = [el("button.primary", "Send answer")];
    }
    const onsubmit = (event) => {
      event.preventDefault();
      send();
    };
    this.#sending = new SendingView(answer.sending);
    const tag = this.#fields ? "form.answer.framed" : "form.answer";
    const parts = [this.#fields?.node, this.#sending.node, el("div.buttons", this.#buttons)];
    this.node = el(tag, { onsubmit, ariaLabel: "Your answer" }, parts);
    // The next question can be in the same place by the second half of a double click.
    const dropSecondClick = (event) => {
      if (event.detail < 2 || !this.#buttons.includes(event.target)) return;
      event.preventDefault();
      event.stopPropagation();
    };
    this.node.addEventListener("click", dropSecondClick, { capture: true });
  }

  draw() {
    this.#fields?.draw(this.#answer.values);
    this.#sending.draw();
    for (const node of this.#buttons) node.ariaDisabled = String(this.#answer.sending.busy);
  }
}
