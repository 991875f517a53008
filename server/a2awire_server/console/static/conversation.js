// The chat: the tasks and direct replies of one context, one of which may be selected.

import * as api from "./api.js";
import { byId, el, fill } from "./dom.js";
import { follow } from "./follow.js";
import { count } from "./format.js";
import { messageView } from "./parts.js";
import { TaskView } from "./task-view.js";
import { isRunning, isTerminal } from "./task.js";

// Over HTTP/1.1 a browser opens six connections to a host, for all its tabs together.
// Streams must leave some for the other calls, a cancel above all.
const MOST_STREAMS = 3;
const TASKS_LOADED = 20;

export class Conversation {
  contextId = "";
  #views = new Map(); // by task id, oldest first
  #streams = new Map(); // of a view, its AbortController
  #selected = null;
  #visit = 0; // counts moves, so that a late response cannot land in another conversation
  #transcript = byId("transcript");
  #scrollToEnd = keepAtEnd(byId("scroller"), this.#transcript);
  #listeners;

  /** `onStatus` hears of a new selection or status, `onChunk` of output, `onInspect` of a click. */
  constructor(listeners) {
    this.#listeners = listeners;
    document.addEventListener("visibilitychange", () => this.#chooseStreams());
  }

  get task() {
    return this.#selected?.task;
  }

  clear() {
    this.#visit++;
    this.contextId = "";
    this.#views.clear();
    fill(this.#transcript);
    fill(byId("announcer"));
    this.#select(null);
  }

  /** Shows a task among the others of its context. */
  async open(id) {
    if (!this.#views.has(id)) {
      const visit = ++this.#visit;
      const task = await api.getTask(id);
      const query = { contextId: task.contextId, includeArtifacts: true, pageSize: TASKS_LOADED };
      const { tasks, totalSize } = await api.listTasks(query);
      if (visit !== this.#visit) return;
      this.clear();
      this.contextId = task.contextId;
      if (!tasks.some((listed) => listed.id === id)) tasks.push(task);
      if (totalSize > tasks.length) {
        const others = count(totalSize - tasks.length);
        this.#transcript.append(el("p.hint", `Earlier tasks of this context not shown: ${others}`));
      }
      for (const listed of tasks.reverse()) this.#add(listed);
    }
    this.#visit++;
    const view = this.#views.get(id);
    this.#select(view);
    this.#scrollToEnd(!view.node.nextSibling);
    if (view.node.nextSibling) view.node.scrollIntoView();
  }

  /** Resolves once the server has the message. The task then goes on in the background. */
  async send(message) {
    const visit = this.#visit;
    const stream = new AbortController();
    const events = api.send(message, stream.signal);
    const { value: first } = await events.next();
    if (!first) throw new Error("The connection closed before the agent answered");
    if (visit !== this.#visit) return stream.abort();

    this.contextId = (first.task ?? first.message).contextId ?? this.contextId;
    this.#scrollToEnd(true);
    if (first.message) {
      stream.abort();
      const said = [message, first.message].map(messageView);
      this.#transcript.append(el("article", el("div.content", said)));
      return this.#select(null);
    }
    const view = this.#views.get(first.task.id) ?? this.#add(first.task);
    this.#streams.get(view)?.abort();
    this.#streams.set(view, stream);
    this.#selected = view;
    view.apply(first);
    follow(view, stream.signal, events);
    this.#select(view);
  }

  #add(task) {
    const onChange = (statusChanged) => {
      if (!statusChanged) return this.#listeners.onChunk();
      this.#chooseStreams();
      this.#listeners.onStatus();
    };
    const view = new TaskView(task, onChange, () => {
      this.#select(view);
      this.#listeners.onInspect();
    });
    this.#views.set(task.id, view);
    this.#transcript.append(view.node);
    return view;
  }

  #select(selected) {
    this.#selected = selected;
    for (const view of this.#views.values()) view.node.ariaCurrent = String(view === selected);
    this.#chooseStreams();
    this.#listeners.onStatus();
  }

  /** Follows the selected task and the newest running ones. The rest catch up in their turn. */
  #chooseStreams() {
    const running = [...this.#views.values()].filter((view) => isRunning(view.task)).reverse();
    const wanted = [...new Set([this.#selected, ...running])]
      .filter((view) => view && !isTerminal(view.task))
      .slice(0, document.hidden ? 0 : MOST_STREAMS);
    for (const [view, stream] of this.#streams) {
      if (wanted.includes(view)) continue;
      stream.abort();
      this.#streams.delete(view);
    }
    for (const view of wanted.filter((view) => !this.#streams.has(view))) {
      this.#streams.set(view, new AbortController());
      follow(view, this.#streams.get(view).signal);
    }
  }
}

/** Scrolls along with growing content until the reader scrolls up. Gives a switch for that. */
function keepAtEnd(scroller, content) {
  let following = true;
  let top = 0;
  const catchUp = () => {
    if (following && content.firstChild) scroller.scrollTop = scroller.scrollHeight;
    top = scroller.scrollTop;
  };
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
    if (atEnd || scroller.scrollTop < top) following = atEnd;
    top = scroller.scrollTop;
  });
  const sizes = new ResizeObserver(catchUp);
  sizes.observe(content);
  sizes.observe(scroller);
  return (on) => {
    following = on;
    catchUp();
  };
}
