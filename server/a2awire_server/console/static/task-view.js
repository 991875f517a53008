// One task in the chat: what was said, what it made, and where it stands.

import { cancelTask } from "./api.js";
import { arrange, button, byId, el, fill, say } from "./dom.js";
import { badge } from "./format.js";
import { ArtifactView, messageView } from "./parts.js";
import { fold, isRunning, isTerminal, stateName, summary } from "./task.js";

export class TaskView {
  #onChange;
  #messages = new Map();
  #artifacts = new WeakMap();
  #frame = 0;
  #drawnStatus;
  #content = el("div.content");
  #status = el("span.status");
  #warning = el("div.error", { role: "alert" });
  #cancel = button("Cancel", () => this.#requestCancel());
  #details;

  /** `onChange(statusChanged)` follows every event; `onInspect` is for the Details button. */
  constructor(task, onChange, onInspect) {
    this.task = task;
    this.#onChange = onChange;
    this.#details = button("Details", onInspect);
    const footer = el("footer", this.#status, this.#cancel, this.#details);
    this.node = el("article.task", this.#content, this.#warning, footer);
    this.#draw();
  }

  apply(event) {
    const before = this.task.status.state;
    this.task = fold(this.task, event);
    // However many events come, the page is drawn once a frame.
    this.#frame ||= requestAnimationFrame(() => this.#draw());
    if (event.task) this.warn("");
    const { state, message } = this.task.status;
    if (state !== before) say(byId("announcer"), `Task ${stateName(state)}. ${summary(message)}`);
    this.#onChange(!event.artifactUpdate);
  }

  warn(words) {
    say(this.#warning, words);
  }

  async #requestCancel() {
    try {
      this.apply({ task: await cancelTask(this.task.id) });
    } catch (error) {
      this.warn(`Not canceled. ${error.message}`);
    }
  }

  #draw() {
    this.#frame = 0;
    const { history = [], artifacts = [], status } = this.task;
    const running = isRunning(this.task);
    const said = history.map((message, index) => this.#message(message, index));
    // The agent's latest words come after what it made.
    const closing = status.message && !running ? said.splice(-1) : [];
    arrange(this.#content, [...said, ...artifacts.map((a) => this.#artifact(a)), ...closing]);
    if (this.#drawnStatus !== status) {
      this.#drawnStatus = status;
      fill(this.#status, badge(status), running && el("span.hint", summary(status.message)));
    }
    if (isTerminal(this.task)) {
      if (document.activeElement === this.#cancel) this.#details.focus();
      this.#cancel.remove();
    }
  }

  #message(message, index) {
    const key = `${index} ${message.messageId}`;
    if (!this.#messages.has(key)) this.#messages.set(key, messageView(message));
    return this.#messages.get(key);
  }

  // A replaced artifact is a new object, and so gets a new view.
  #artifact(artifact) {
    if (!this.#artifacts.has(artifact)) this.#artifacts.set(artifact, new ArtifactView(artifact));
    const view = this.#artifacts.get(artifact);
    view.update();
    return view.node;
  }
}
