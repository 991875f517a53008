// The message box, which says where its message will go.

import { button, byId, drawEach, el, fill, say, setValue, whenChanged } from "../dom.js";
import { size } from "../format.js";
import { targetOf } from "../model/sending.js";
import { wordsOf } from "../model/task.js";
import { takesData } from "./card.js";
import { FieldsView, SendingView, submitOnEnter } from "./form.js";

/** The view of the session's Draft. */
export class ComposerView {
  #session;
  #box = byId("draft");
  #asData = byId("as-data").control;
  #fields = null;
  #sending;

  constructor(session, signal) {
    this.#session = session;
    const { draft } = session;
    const then = (act) => (event) => {
      event.preventDefault();
      act();
      queueMicrotask(() => this.focus());
    };
    this.#sending = new SendingView(draft.sending);
    fill(byId("send-error"), this.#sending.node);
    this.#box.oninput = () => draft.edit({ text: this.#box.value });
    this.#box.onkeydown = submitOnEnter;
    this.#asData.oninput = () => draft.edit({ asData: this.#asData.checked });
    byId("composer").onsubmit = then(() => draft.send());
    // Ignores a double click's second half, which would send the emptied form if that is valid.
    byId("send").onclick = (event) => event.detail < 2;
    byId("another-task").onclick = then(() => draft.follow(""));
    byId("as-form").onclick = then(() => draft.edit({ asForm: !draft.asForm }));
    this.#listenForFiles(signal);
  }

  focus() {
    (this.#fields?.node.querySelector("input, select, textarea") ?? this.#box).focus();
  }

  draw() {
    const { draft, ready, card } = this.#session;
    byId("composer").hidden = !ready;
    if (!ready) return;
    const { inputForm, dropped } = draft;
    this.#drawForm(inputForm);
    this.#fields?.draw(draft.inputValues);
    setValue(this.#box, draft.text);
    this.#asData.checked = draft.asData;
    byId("as-data").hidden = Boolean(inputForm) || !(draft.asData || takesData(card));
    byId("as-form").hidden = !draft.offersForm;
    say(byId("as-form"), inputForm ? "Type instead" : "Use the form");
    this.#drawTarget();
    drawEach(
      byId("attachments"),
      draft.files,
      (file) => file,
      (file) => this.#chip(file),
    );
    say(
      byId("dropped"),
      dropped.length ? `A reload drops files. Attach again: ${dropped.join(", ")}` : "",
    );
    this.#sending.draw();
    say(byId("send"), draft.sending.busy ? "Sending…" : "Send");
    byId("send").ariaDisabled = String(draft.sending.busy);
  }

  #drawForm = whenChanged((schema) => {
    const { draft } = this.#session;
    const edit = (path, held) =>
      draft.edit({ inputValues: { ...draft.inputValues, [path]: held } });
    const hadFocus = byId("composer").contains(document.activeElement);
    this.#fields = schema ? new FieldsView(schema, edit) : null;
    fill(byId("input-form"), this.#fields?.node);
    this.#box.hidden = Boolean(schema);
    if (hadFocus) this.focus();
  });

  #drawTarget() {
    const { kind, words, placeholder = "Send a message" } = describeTarget(this.#session);
    byId("target").hidden = !words;
    byId("target").dataset.kind = kind;
    say(byId("target-words"), words);
    byId("another-task").hidden = kind === "new";
    this.#box.placeholder = placeholder;
  }

  #chip(file) {
    const { draft } = this.#session;
    const remove = () => {
      draft.edit({ files: draft.files.filter((other) => other !== file) });
      this.focus();
    };
    const cross = button("×", remove, { ariaLabel: `Remove ${file.name}` });
    const name = el("bdi", { title: file.name }, file.name);
    return { node: el("li.tag", name, el("span.hint", size(file.size)), cross) };
  }

  #listenForFiles(signal) {
    const { draft } = this.#session;
    const picker = byId("file-picker");
    const attach = (files) =>
      this.#session.ready && draft.edit({ files: [...draft.files, ...files] });
    byId("attach").onclick = () => picker.click();
    picker.onchange = () => {
      attach(picker.files);
      picker.value = "";
    };
    this.#box.onpaste = ({ clipboardData }) => {
      // Copied cells or slides come with a picture of themselves, which is not what was meant.
      if (!clipboardData.types.includes("text/plain")) attach(clipboardData.files);
    };
    // On the whole page, since a browser would leave it for a file dropped anywhere else.
    const onDrag = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (event.type === "drop") attach(event.dataTransfer.files);
    };
    for (const type of ["dragover", "drop"]) document.addEventListener(type, onDrag, { signal });
  }
}

/** Where the message will go. It has no words if a new task is the only choice. */
function describeTarget(session) {
  const { draft, chat } = session;
  const entry = chat.find(draft.target.taskId);
  const brief = (message) => wordsOf(message).slice(0, 200);
  if (draft.isStale) {
    const next = entry?.question ? "Press Answer on the new question, or start another task." : "";
    return {
      kind: "stale",
      words: `The task has moved on since you began to write. ${next}`.trim(),
    };
  }
  if (entry?.question?.wantsAuthorization) {
    const words = `Replies to: ${brief(entry.question.message)}`;
    return { kind: "answer", words, placeholder: "Once you have authorized it, say so here" };
  }
  if (entry?.question) {
    const words = `Answers: ${brief(entry.question.message) || "the agent"}`;
    return { kind: "answer", words, placeholder: "Type your answer" };
  }
  if (entry)
    return { kind: "running", words: `Goes to the running task: ${brief(entry.task.history[0])}` };
  const couldGoElsewhere = chat.tasks.some((other) => targetOf(other, session));
  return { kind: "new", words: couldGoElsewhere ? "Starts a new task." : "" };
}
