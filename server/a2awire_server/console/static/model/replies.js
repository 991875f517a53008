// Direct replies. They are not tasks, so the server does not list them, and this tab keeps them.

const MOST_SAVED = 50;
const MOST_CHARACTERS = 30_000; // of one message; all of a tab's storage holds a few million
const DROPPED = { text: "This message was too large to keep through a reload." };

/** Each is `{contextId, after, messages}`, where `after` is the previous task's sortKey. */
export class Replies {
  #saved;
  #all;

  constructor(saved) {
    this.#saved = saved;
    this.#all = [...(saved.get("replies") ?? [])];
  }

  of(contextId) {
    return this.#all.filter((reply) => reply.contextId === contextId);
  }

  add(contextId, after, messages) {
    const reply = { contextId, after, messages };
    this.#all.push(reply);
    const fit = (message) =>
      JSON.stringify(message).length > MOST_CHARACTERS
        ? { role: message.role, parts: [DROPPED] }
        : message;
    const kept = [...(this.#saved.get("replies") ?? []), { ...reply, messages: messages.map(fit) }];
    this.#saved.set("replies", kept.slice(-MOST_SAVED));
  }
}
