// The caller's tasks, newest first, with filters and paging.

import { listTasks } from "./api.js";
import { arrange, byId, el, fill, say } from "./dom.js";
import { badge, count, time } from "./format.js";
import { paced } from "./pacing.js";
import { STATES, stateName, summary } from "./task.js";

const PAGE_SIZE = 20;
const POLL_MS = 5000;
const NEEDS_CONTEXT =
  "Without credentials, this server lists one context at a time: this chat, or the id above.";

export class TaskList {
  #conversation;
  #onOpen;
  #filters = byId("filters").elements;
  #list = byId("task-list");
  #rows = new Map(); // by task id
  #pages = [{ token: "", start: 0 }]; // the way to the page that is shown
  #next = null;
  #version = 0; // of the question asked, so that the answer to an older one is dropped
  #context = "";
  #enabled = false;
  #needsContext = false;
  refresh = paced(() => this.#load(), 300);

  constructor(conversation, onOpen) {
    this.#conversation = conversation;
    this.#onOpen = onOpen;
    this.#filters.status.append(...STATES.map((value) => new Option(stateName(value), value)));
    byId("filters").oninput = () => this.#turnToFirst();
    byId("filters").onsubmit = (event) => event.preventDefault();
    byId("older").onclick = () => this.#next && this.#turnTo([...this.#pages, this.#next]);
    byId("newer").onclick = () => this.#turnTo(this.#pages.slice(0, -1));
    this.#list.onkeydown = moveWithArrows;
    // Other callers with the same credentials make tasks too, and nothing announces those.
    setInterval(() => document.hidden || this.refresh(), POLL_MS);
  }

  /** Starts again for another caller, or for none. */
  reset(enabled) {
    this.#enabled = enabled;
    this.#needsContext = false;
    this.#draw({ tasks: [], totalSize: 0 }, enabled ? "" : "Sign in to see your tasks.");
    say(byId("list-error"), "");
    this.#turnToFirst();
  }

  markSelected() {
    const selected = this.#conversation.task?.id;
    for (const [id, row] of this.#rows) row.firstChild.ariaCurrent = String(id === selected);
  }

  #turnToFirst() {
    this.#turnTo(this.#pages.slice(0, 1));
  }

  #turnTo(pages) {
    if (pages.length) this.#pages = pages;
    this.#next = null;
    this.#version++;
    this.refresh();
  }

  #query() {
    const { status, age, context } = this.#filters;
    return {
      status: status.value,
      statusTimestampAfter: age.value && new Date(Date.now() - age.value * 1000).toISOString(),
      contextId: context.value.trim() || (this.#needsContext ? this.#conversation.contextId : ""),
      pageSize: PAGE_SIZE,
      pageToken: this.#pages.at(-1).token,
    };
  }

  async #load() {
    if (!this.#enabled) return;
    const version = this.#version;
    const query = this.#query();
    // The chat moved to another context, where the place in the last one means nothing.
    if (query.pageToken && query.contextId !== this.#context) return this.#turnToFirst();
    this.#context = query.contextId;
    try {
      const page = await this.#fetch(query);
      if (version !== this.#version) return;
      const filtered = query.status || query.statusTimestampAfter || query.contextId;
      const none = filtered || query.pageToken ? "No task matches." : "No tasks yet.";
      this.#draw(page, this.#needsContext ? NEEDS_CONTEXT : page.tasks.length ? "" : none);
      say(byId("list-error"), "");
    } catch (error) {
      if (version !== this.#version) return;
      if (!query.contextId && error.fields?.includes("contextId")) {
        this.#needsContext = true;
        this.refresh();
      } else say(byId("list-error"), error.message);
    }
  }

  async #fetch(query) {
    if (this.#needsContext && !query.contextId) return { tasks: [], totalSize: 0 };
    // History holds whole attachments, so it is asked for only when a row lacks its title.
    const page = await listTasks({ ...query, historyLength: 0 });
    return page.tasks.every((task) => this.#rows.has(task.id)) ? page : listTasks(query);
  }

  #draw({ tasks, totalSize, nextPageToken }, note) {
    this.#rows = new Map(tasks.map((task) => [task.id, this.#row(task)]));
    const focused = document.activeElement;
    arrange(this.#list, [...this.#rows.values()]);
    if (this.#list.contains(focused)) focused.focus({ preventScroll: true });
    this.markSelected();

    const { start } = this.#pages.at(-1);
    const end = start + tasks.length;
    this.#next = nextPageToken ? { token: nextPageToken, start: end } : null;
    say(byId("list-note"), note);
    say(byId("list-range"), tasks.length ? `${start + 1}–${end} of ${count(totalSize)}` : "");
    byId("newer").disabled = this.#pages.length === 1;
    byId("older").disabled = !this.#next;
    if (focused.disabled) this.#list.querySelector("button")?.focus();
  }

  #row({ id, status, history }) {
    const onclick = () => this.#onOpen(id);
    const title = () => el("span.title", summary(history?.[0]) || id);
    const row = this.#rows.get(id) ?? el("li", el("button", { onclick }, title(), el("span.meta")));
    fill(row.querySelector(".meta"), badge(status), time(status.timestamp));
    return row;
  }
}

function moveWithArrows(event) {
  const row = event.target.closest("li");
  const target = { ArrowDown: row?.nextSibling, ArrowUp: row?.previousSibling }[event.key];
  if (!target) return;
  event.preventDefault();
  target.firstChild.focus();
}
