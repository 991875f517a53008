// The message box. What is typed or attached stays in it until the server has taken it.

import { newId } from "./api.js";
import { button, byId, el, fill, say } from "./dom.js";
import { size } from "./format.js";
import { isPaused } from "./task.js";

const DRAFT_KEY = `a2awire draft ${location.pathname}`;

export class Composer {
  #conversation;
  #draft = byId("draft");
  #asData = byId("as-data").control;
  #files = [];
  #sending = false;
  #declined = null; // the question that the person chose not to answer
  #unconfirmed = null; // the last message, if the server may or may not have it

  constructor(conversation) {
    this.#conversation = conversation;
    this.#draft.value ||= savedDraft();
    this.#draft.oninput = () => saveDraft(this.#draft.value);
    this.#draft.onkeydown = (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing) this.#submit(event);
    };
    byId("composer").onsubmit = (event) => this.#submit(event);
    byId("not-an-answer").onclick = () => {
      this.#declined = this.#question();
      this.update();
      this.focus();
    };
    this.#listenForFiles();
  }

  focus() {
    this.#draft.focus();
  }

  /** Adds to the draft, which may hold the person's own words. */
  suggest(text) {
    this.#write([this.#draft.value, text].filter(Boolean).join("\n"));
    this.focus();
  }

  offerData(accepted) {
    byId("as-data").hidden = !accepted;
    this.#asData.checked &&= accepted;
  }

  update() {
    const answering = this.#isAnswering();
    byId("answering").hidden = !answering;
    this.#draft.placeholder = answering ? "Type your answer" : "Send a message";
    say(byId("send"), this.#sending ? "Sending…" : "Send");
    byId("send").ariaDisabled = String(this.#sending);
  }

  #question() {
    const { task } = this.#conversation;
    return task && isPaused(task) ? `${task.id} ${task.status.timestamp}` : null;
  }

  #isAnswering() {
    return ![null, this.#declined].includes(this.#question());
  }

  #write(text) {
    this.#draft.value = text;
    saveDraft(text);
  }

  async #submit(event) {
    event.preventDefault();
    const text = this.#draft.value;
    const files = this.#files;
    if (this.#sending || !(text.trim() || files.length)) return;
    this.#sending = true;
    this.update();
    say(byId("send-error"), "");
    try {
      await this.#conversation.send(await this.#compose(text, files));
      this.#unconfirmed = null;
      // The person may have gone on typing.
      if (this.#draft.value.startsWith(text)) this.#write(this.#draft.value.slice(text.length));
      this.#setFiles(this.#files.filter((file) => !files.includes(file)));
    } catch (error) {
      say(byId("send-error"), `${error.message}. Your message is still here.`);
    }
    this.#sending = false;
    this.update();
  }

  async #compose(text, files) {
    const { contextId, task } = this.#conversation;
    const message = { role: "ROLE_USER" };
    if (contextId) message.contextId = contextId;
    if (this.#isAnswering()) message.taskId = task.id;
    const typed = text.trim() ? [this.#asData.checked ? dataPart(text) : { text }] : [];
    message.parts = [...typed, ...(await Promise.all(files.map(filePart)))];
    // A second try keeps its id, so the server runs it once even if the first did arrive.
    const content = JSON.stringify(message);
    if (this.#unconfirmed?.content !== content) this.#unconfirmed = { content, id: newId() };
    return { messageId: this.#unconfirmed.id, ...message };
  }

  #listenForFiles() {
    const picker = byId("file-picker");
    const attach = (files) => this.#setFiles([...this.#files, ...files]);
    byId("attach").onclick = () => picker.click();
    picker.onchange = () => {
      attach(picker.files);
      picker.value = "";
    };
    this.#draft.onpaste = ({ clipboardData }) => {
      // Copied cells or slides come with a picture of themselves, which is not what was meant.
      if (!clipboardData.types.includes("text/plain")) attach(clipboardData.files);
    };
    // On the whole page, since a browser would leave it for a file dropped anywhere else.
    document.ondragover = document.ondrop = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (event.type === "drop") attach(event.dataTransfer.files);
    };
  }

  #setFiles(files) {
    this.#files = files;
    const chip = (file) => {
      const remove = () => {
        this.#setFiles(this.#files.filter((other) => other !== file));
        this.focus();
      };
      const cross = button("×", remove, { ariaLabel: `Remove ${file.name}` });
      return el("li.tag", file.name, el("span.hint", size(file.size)), cross);
    };
    fill(byId("attachments"), files.map(chip));
  }
}

function dataPart(text) {
  const exact = (key, value) => {
    if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
      throw new Error("a number this large would be rounded, so send it as a string");
    }
    return value;
  };
  try {
    return { data: JSON.parse(text, exact) };
  } catch (error) {
    throw new Error(`That cannot be sent as JSON: ${error.message}`);
  }
}

function filePart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(new Error(`${file.name} cannot be read`));
    reader.onload = () => {
      const raw = file.size ? reader.result.slice(reader.result.lastIndexOf(",") + 1) : "";
      resolve({ raw, filename: file.name, mediaType: file.type || "application/octet-stream" });
    };
    reader.readAsDataURL(file);
  });
}

// Storage can be full or switched off. The draft then lasts only until a reload.
function savedDraft() {
  try {
    return sessionStorage.getItem(DRAFT_KEY) ?? "";
  } catch {
    return "";
  }
}

function saveDraft(text) {
  try {
    sessionStorage.setItem(DRAFT_KEY, text);
  } catch {}
}
