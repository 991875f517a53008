// Plays the matrix's scenarios with @a2a-js/sdk, and prints what it saw on each binding.
const { randomUUID } = require("node:crypto");
const a2a = require("@a2a-js/sdk");
const sdk = require("@a2a-js/sdk/client");
const { GrpcTransportFactory } = require("@a2a-js/sdk/client/grpc");

const transports = {
  GRPC: GrpcTransportFactory,
  "HTTP+JSON": sdk.RestTransportFactory,
  JSONRPC: sdk.JsonRpcTransportFactory,
};
const request = (text, taskId, configuration) =>
  a2a.SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), role: "ROLE_USER", taskId, parts: [{ text }] },
    configuration,
  });
const state = ({ status }) =>
  a2a.TaskState[status.state].replace("TASK_STATE_", "").toLowerCase().replace("_", "-");
const texts = ({ parts }) => parts.map((part) => part.content.value);
const output = (task) => task.artifacts.flatMap(texts).join("");

async function play(url, binding) {
  const factory = new sdk.ClientFactory({ transports: [new transports[binding]()] });
  const client = await factory.createFromUrl(url);
  const seen = {};

  const sent = await client.sendMessage(request("Zürich"));
  seen.send = [state(sent), output(sent)];

  const events = [];
  for await (const event of client.sendMessageStream(request("Zürich"))) {
    events.push(event.payload.value);
  }
  const chunks = events.flatMap((event) => (event.artifact ? texts(event.artifact) : []));
  seen.stream = [state(events.at(-1)), chunks];

  const asked = await client.sendMessage(request("ask"));
  const answered = await client.sendMessage(request("blue", asked.id));
  const [question] = texts(asked.status.message);
  seen["second turn"] = [state(asked), question, state(answered), output(answered)];

  const started = await client.sendMessage(request("hang", "", { returnImmediately: true }));
  seen.cancel = state(await client.cancelTask(a2a.CancelTaskRequest.fromJSON({ id: started.id })));

  await client.getTask(a2a.GetTaskRequest.fromJSON({ id: "missing" })).catch((error) => {
    seen.error = error.reason === "TASK_NOT_FOUND" ? "task not found" : String(error);
  });
  return seen;
}

async function main(url, ...bindings) {
  const seen = {};
  for (const binding of bindings) seen[binding] = await play(url, binding);
  console.log(JSON.stringify(seen));
}

main(...process.argv.slice(2));
