// A task's calls as lines for a POSIX shell. A credential is only ever named, as $TOKEN.

import { access, newId, taskPath, urlOf } from "./api.js";

const SERVICE = "lf.a2a.v1.A2AService";
// A longer request is no fun to paste, and soon more than a command line can hold.
const LONGEST_INLINE = 8000;
export const REQUEST_FILE = "request.json";

const quote = (word) => (/^[\w./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const lines = (...pieces) => pieces.flat().filter(Boolean).join(" \\\n  ");

// A terminal acts on control characters, and direction marks make a line look like another.
const inert = (value) =>
  JSON.stringify(value).replace(
    /[\u007f-\u009f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** Gives `{send, get, file}`, or null when the card has no address for the tool. */
export function commandsFor(tool, task, card) {
  const offered = (binding) => card.supportedInterfaces.find((i) => i.protocolBinding === binding);
  const tenant = offered("HTTP+JSON")?.tenant;
  const { taskId, messageId: usedId, ...content } = task.history[0];
  const messageId = newId();
  const request = inert({ tenant, message: { messageId, ...content } });
  const file = request.length > LONGEST_INLINE ? request : null;
  // With a fixed id, the server would take a second paste for a repeat of the first.
  const body = quote(request).replace(messageId, () => `${messageId}-'$(date +%s)'`);
  const certified = Object.values(card.securitySchemes ?? {}).some((s) => s.mtlsSecurityScheme);
  const options = (dashes) => [
    certified && `${dashes}cert client.pem ${dashes}key client.key`,
    ...headers(),
  ];

  if (tool === "curl") {
    const curl = (flags, path, ...rest) =>
      lines(`curl ${flags} ${quote(urlOf(path))}`, options("--"), rest);
    const type = "-H 'Content-Type: application/a2a+json'";
    return {
      send: curl("-sSN", "message:stream", type, `-d ${file ? `@${REQUEST_FILE}` : body}`),
      get: curl("-sS", taskPath(task.id)),
      file,
    };
  }

  const address = offered("GRPC")?.url;
  if (!address) return null;
  // The card gives a bare host and port, so TLS is taken to be as it is for this page.
  const program = location.protocol === "https:" ? "grpcurl" : "grpcurl -plaintext";
  const grpcurl = (data, method, ...rest) =>
    lines(program, options("-"), `-d ${data}`, quote(address), `${SERVICE}/${method}`, rest);
  return {
    send: grpcurl(file ? "@" : body, "SendStreamingMessage", file && `< ${REQUEST_FILE}`),
    get: grpcurl(quote(inert({ tenant, id: task.id })), "GetTask"),
    file,
  };
}

function headers() {
  const { credential, extensions } = access;
  return [
    credential && `-H ${quote(`${credential.header}: ${credential.prefix}`)}"$TOKEN"`,
    extensions.size && `-H ${quote(`A2A-Extensions: ${[...extensions].join(",")}`)}`,
  ];
}
