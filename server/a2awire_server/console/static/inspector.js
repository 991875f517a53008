// The details of the selected task: its path through the states, its JSON and its calls.

import { access, getTimeline } from "./api.js";
import { commandsFor, REQUEST_FILE } from "./commands.js";
import { excerpt } from "./data.js";
import { button, byId, copyButton, download, el, facts, fill, say } from "./dom.js";
import { badge, count, duration, pretty, time } from "./format.js";
import { paced } from "./pacing.js";
import { stateName, summary } from "./task.js";

export class Inspector {
  card = null;
  #conversation;
  #shownId;
  #pathStatus; // the status for which the path was last drawn
  #format = byId("formats").elements.format;
  #loadPath = paced(() => this.#drawPath(), 400);
  #json = { text: el("div"), draw: paced(() => this.#drawJson(), 1000) };

  constructor(conversation) {
    this.#conversation = conversation;
    byId("formats").onchange = () => this.drawWire();
  }

  update() {
    const { task } = this.#conversation;
    byId("no-task").hidden = Boolean(task);
    byId("inspector").hidden = !task;
    if (task?.id !== this.#shownId) {
      this.#shownId = task?.id;
      const id = (value, what) => value && [el("code", value), copyButton(what, () => value)];
      const rows = { Task: id(task?.id, "task id"), Context: id(task?.contextId, "context id") };
      fill(byId("task-facts"), facts(rows));
      fill(byId("path"));
      this.#pathStatus = null;
      this.drawWire();
    }
    this.#loadPath();
    this.updateJson();
  }

  updateJson() {
    this.#json.draw();
  }

  drawWire() {
    const { task } = this.#conversation;
    const format = this.#format.value;
    fill(byId("wire"), task && (format === "json" ? this.#jsonView() : this.#calls(format, task)));
    this.#drawJson();
  }

  #jsonView() {
    const whole = () => pretty(this.#conversation.task);
    const save = button("Download", () => download("task.json", whole()));
    return snippet("The task", this.#json.text, save, copyButton("the JSON", whole));
  }

  #drawJson() {
    const { text } = this.#json;
    if (text.isConnected) fill(text, excerpt(pretty(this.#conversation.task)));
  }

  #calls(tool, task) {
    const commands = commandsFor(tool, task, this.card);
    if (!commands) return el("p.hint", "The card gives no gRPC address. See --public-grpc.");
    const { send, get, file } = commands;
    const line = (title, text) =>
      snippet(title, el("pre", text), copyButton(`the line to ${title.toLowerCase()}`, () => text));
    const save = file && button(`Download ${REQUEST_FILE}`, () => download(REQUEST_FILE, file));
    return [
      access.credential && el("p.hint", "First set TOKEN in your shell to your key or token."),
      file && el("p.hint", "The message is too long for a command line. ", save),
      line("Send the same message", send),
      line("Get this task", get),
    ];
  }

  async #drawPath() {
    const { id, status } = this.#conversation.task ?? {};
    if (!id || status === this.#pathStatus) return;
    const { statuses = [status], error } = await getTimeline(id).catch((error) => ({ error }));
    if (id !== this.#shownId) return;
    this.#pathStatus = error ? null : status;
    say(byId("path-error"), error ? `Only the latest state is shown. ${error.message}` : "");
    fill(byId("path"), steps(statuses));
  }
}

const snippet = (title, body, ...actions) =>
  el("figure.snippet", el("figcaption", el("span", title), actions), body);

/** One step for each state entered, with the notes made in it and the time spent in it. */
function steps(statuses) {
  const runs = [];
  for (const status of statuses) {
    if (runs.at(-1)?.[0].state === status.state) runs.at(-1).push(status);
    else runs.push([status]);
  }
  const between = (from, to) => duration(new Date(to.timestamp) - new Date(from.timestamp));
  return runs.map((run, index) => {
    const [entered] = run;
    const left = runs[index + 1]?.[0];
    const notes = run.map((status) => [
      status.skipped && el("p.hint", `${count(status.skipped)} more notes`),
      status.message &&
        el(
          "p.note",
          el("span", summary(status.message)),
          status !== entered && el("span.hint", `+${between(entered, status)}`),
        ),
    ]);
    const heading = el(
      "div",
      badge(entered),
      left && el("span.hint", between(entered, left)),
      time(entered.timestamp, { fractionalSecondDigits: 3 }),
    );
    return el(`li.${stateName(entered.state)}`, heading, notes);
  });
}
