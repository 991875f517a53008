// The agent's HTTP+JSON binding, called as any other client would call it.

import { sleep } from "./pacing.js";

const BUSY_MS = 10;
// The server sends keep-alives, so a stream this quiet has most likely died unnoticed.
const SILENCE_MS = 60_000;

/** What every call carries. A credential is `{header, prefix, secret}`. */
export const access = { credential: null, extensions: new Set(), onUnauthenticated() {} };

class ApiError extends Error {
  /** `code` is the HTTP status, or 0 when the connection failed. */
  constructor({ code, message, details = [] }) {
    super(message[0].toUpperCase() + message.slice(1));
    this.code = code;
    this.reason = details.find((detail) => detail.reason)?.reason;
    this.fields = details.flatMap((detail) => detail.fieldViolations ?? []).map((v) => v.field);
  }

  get mayPass() {
    return [0, 408, 429].includes(this.code) || this.code >= 500;
  }
}

function disconnected() {
  throw new ApiError({ code: 0, message: "the server cannot be reached" });
}

export const urlOf = (path) => new URL(`./${path}`, location.href).href;
export const taskPath = (id) => `tasks/${encodeURIComponent(id)}`;

// crypto.randomUUID is missing from a page on plain HTTP.
export const newId = () =>
  [...crypto.getRandomValues(new Uint8Array(16))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");

async function request(path, { query = {}, body, signal, credential = access.credential } = {}) {
  const headers = new Headers({ "A2A-Version": "1.0" });
  if (body) headers.set("Content-Type", "application/a2a+json");
  if (credential) headers.set(credential.header, credential.prefix + credential.secret);
  for (const uri of access.extensions) headers.append("A2A-Extensions", uri);
  const url = new URL(urlOf(path));
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    signal,
    cache: "no-store",
    redirect: "error", // a redirect would carry an API key along
  }).catch(disconnected);
  if (response.ok) return response;
  // A proxy's error page is not JSON.
  const stated = (await response.json().catch(() => null))?.error;
  const message = stated?.message || `the server answered with HTTP ${response.status}`;
  const error = new ApiError({ code: response.status, message, details: stated?.details });
  if (error.code === 401 && credential === access.credential) access.onUnauthenticated(error);
  throw error;
}

const call = async (path, options) => (await request(path, options)).json().catch(disconnected);

async function* stream(path, options) {
  const response = await request(path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const hangUp = () => reader.cancel().catch(() => {});
  let unfinished = "";
  let failing = false;
  let rested = performance.now();
  try {
    for (;;) {
      const watchdog = setTimeout(hangUp, SILENCE_MS);
      const { done, value } = await reader.read().catch(disconnected);
      clearTimeout(watchdog);
      if (done) return;
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      // The server writes each event's data on one line.
      for (const line of lines) {
        failing ||= line === "event: error";
        if (!line.startsWith("data:")) continue;
        const event = JSON.parse(line.slice("data:".length));
        if (failing) throw new ApiError(event.error);
        yield event;
      }
      // Reading a backlog never waits, so on its own it would keep the page from painting.
      if (performance.now() - rested > BUSY_MS) {
        await sleep(0);
        rested = performance.now();
      }
    }
  } finally {
    hangUp();
  }
}

export const getCard = () => call(".well-known/agent-card.json");
export const getExtendedCard = () => call("extendedAgentCard");
export const getTask = (id) => call(taskPath(id));
export const getTimeline = (id) => call("console/timeline", { query: { id } });
export const listTasks = (query) => call("tasks", { query });
export const cancelTask = (id) => call(`${taskPath(id)}:cancel`, { body: {} });
export const send = (message, signal) => stream("message:stream", { body: { message }, signal });
export const subscribe = (id, signal) => stream(`${taskPath(id)}:subscribe`, { signal });

/** Throws unless the server takes the credential. Listing an unused context is the least call. */
export const tryCredential = (credential) =>
  call("tasks", { query: { contextId: newId() }, credential });
