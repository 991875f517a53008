// Draws messages and artifacts. A chunk costs the same however long its artifact has grown.

import { dataView } from "./data.js";
import { button, copyButton, el, link, say } from "./dom.js";
import { fileView } from "./files.js";
import { pretty } from "./format.js";

// A browser lays a block out again whenever it grows, so long text is split into many.
const BLOCK_CHARACTERS = 6000;
const BLOCKS_AT_ONCE = 200;
const WEB_ADDRESS = /(https?:\/\/[^\s<>"]*[^\s<>".,;:!?')\]])/;

const isText = (part) => "text" in part && !part.filename;

export function messageView(message) {
  const mine = message.role === "ROLE_USER";
  const speaker = el("span.unseen", mine ? "You: " : "Agent: ");
  const parts = message.parts.map((part) => (isText(part) ? prose(part.text) : otherView(part)));
  return el(`div.message.${mine ? "mine" : "theirs"}`, speaker, parts);
}

// An agent that needs authorization often says where to give it.
function prose(text) {
  const pieces = text.split(WEB_ADDRESS, 2001);
  const rest = text.slice(pieces.join("").length);
  return el("p.text", pieces.map((piece, index) => (index % 2 ? link(piece) : piece)), rest);
}

const otherView = (part) => ("data" in part ? el("div.data", dataView(part.data)) : fileView(part));

export class ArtifactView {
  #artifact;
  #title = el("h3");
  #copy = copyButton("the artifact", () => this.#asText());
  #body = el("div.parts");
  #more = button("Show more", () => this.#showMore(), { hidden: true });
  #room = BLOCKS_AT_ONCE;
  #drawn = 0; // parts
  #waiting = ""; // text of those parts that is in no block yet
  #growing = null; // the text node that the next chunk joins

  constructor(artifact) {
    this.#artifact = artifact;
    this.#copy.hidden = true;
    const about = artifact.description && el("p.hint", artifact.description);
    const header = el("header", this.#title, this.#copy);
    this.node = el("section.artifact", header, about, this.#body, this.#more);
  }

  /** Draws the parts that were added since the last call. */
  update() {
    const { name, parts } = this.#artifact;
    say(this.#title, name || "Output");
    const behind = () => this.#waiting || this.#drawn < parts.length;
    while (this.#room > 0 && behind()) {
      while (this.#drawn < parts.length && isText(parts[this.#drawn])) {
        this.#waiting += parts[this.#drawn++].text;
      }
      if (this.#waiting) this.#drawText();
      else if (behind()) this.#drawOther(parts[this.#drawn++]);
    }
    this.#more.hidden = !behind();
  }

  #drawText() {
    this.#copy.hidden = false;
    if (!this.#growing) this.#body.append(el("div.text", (this.#growing = new Text())));
    const text = this.#growing.data + this.#waiting;
    if (text.length <= BLOCK_CHARACTERS) {
      this.#growing.appendData(this.#waiting);
      this.#waiting = "";
      return;
    }
    const end = blockEnd(text);
    this.#growing.data = text.slice(0, end);
    this.#waiting = text.slice(end);
    this.#closeBlock();
  }

  #drawOther(part) {
    if ("data" in part) this.#copy.hidden = false;
    this.#body.append(otherView(part));
    this.#closeBlock();
  }

  #closeBlock() {
    this.#growing = null;
    this.#room--;
  }

  #showMore() {
    this.#room = BLOCKS_AT_ONCE;
    this.update();
  }

  #asText() {
    const written = (part) => ("data" in part ? `\n${pretty(part.data)}\n` : (part.text ?? ""));
    return this.#artifact.parts.map(written).join("").replace(/^\n/, "");
  }
}

/** After a line if there is one, or else a word, and never inside a surrogate pair. */
function blockEnd(text) {
  const head = text.slice(0, BLOCK_CHARACTERS);
  const whole = head.length - Number(/[\ud800-\udbff]$/.test(head));
  return head.lastIndexOf("\n") + 1 || head.lastIndexOf(" ") + 1 || whole;
}
