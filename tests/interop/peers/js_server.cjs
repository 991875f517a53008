// The matrix's agent on @a2a-js/sdk. Prints its URL once it listens.
const { once } = require("node:events");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const express = require("express");
const a2a = require("@a2a-js/sdk");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const web = require("@a2a-js/sdk/server/express");
const { A2AService, grpcService } = require("@a2a-js/sdk/server/grpc");

const hanging = new Map();
const status = (ids, state, message) =>
  AgentEvent.statusUpdate(
    a2a.TaskStatusUpdateEvent.fromJSON({ ...ids, status: { state, message } }),
  );
const chunk = (ids, text, append) =>
  AgentEvent.artifactUpdate(
    a2a.TaskArtifactUpdateEvent.fromJSON({
      ...ids,
      append,
      artifact: { artifactId: "out", parts: [{ text }] },
    }),
  );

const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const ids = { taskId, contextId };
    const text = userMessage.parts[0].content.value;
    const fresh = { id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } };
    bus.publish(AgentEvent.task(task ?? a2a.Task.fromJSON(fresh)));
    bus.publish(status(ids, "TASK_STATE_WORKING"));
    if (text === "ask") {
      const question = { messageId: "q", role: "ROLE_AGENT", parts: [{ text: "Which colour?" }] };
      bus.publish(status(ids, "TASK_STATE_INPUT_REQUIRED", question));
    } else if (text === "hang") {
      await new Promise((release) => hanging.set(taskId, { ids, release }));
    } else if (text === "mirror") {
      const file = userMessage.parts[1];
      const hex = Buffer.from(file.content.value).toString("hex");
      const parts = [{ text: hex }, a2a.Part.toJSON(file)];
      const update = { ...ids, artifact: { artifactId: "out", parts } };
      bus.publish(AgentEvent.artifactUpdate(a2a.TaskArtifactUpdateEvent.fromJSON(update)));
      bus.publish(status(ids, "TASK_STATE_COMPLETED"));
    } else {
      bus.publish(chunk(ids, "echo: ", false));
      bus.publish(chunk(ids, text, true));
      bus.publish(status(ids, "TASK_STATE_COMPLETED"));
    }
  },
  async cancelTask(taskId, bus) {
    const { ids, release } = hanging.get(taskId);
    bus.publish(status(ids, "TASK_STATE_CANCELED"));
    release();
  },
};

async function main() {
  const app = express();
  const listener = app.listen(0, "127.0.0.1");
  await once(listener, "listening");
  const url = `http://127.0.0.1:${listener.address().port}`;
  const interfaces = [];
  const card = a2a.AgentCard.fromJSON({
    name: "peer",
    description: "Echoes.",
    version: "1",
    capabilities: { streaming: true },
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain"],
  });
  card.supportedInterfaces = interfaces;
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
  const options = { requestHandler, userBuilder: web.UserBuilder.noAuthentication };

  const server = new grpc.Server();
  server.addService(A2AService, grpcService(options));
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure());
  const places = { GRPC: `127.0.0.1:${port}`, "HTTP+JSON": `${url}/rest`, JSONRPC: `${url}/rpc` };
  for (const [protocolBinding, place] of Object.entries(places)) {
    interfaces.push({ url: place, protocolBinding, protocolVersion: "1.0", tenant: "" });
  }
  interfaces.push({ url: `${url}/old`, protocolBinding: "HTTP+JSON", protocolVersion: "0.3" });
  const cardHandler = web.agentCardHandler({ agentCardProvider: requestHandler });
  app.use("/.well-known/agent-card.json", cardHandler);
  app.use("/rpc", web.jsonRpcHandler(options));
  app.use("/rest", web.restHandler(options));
  app.use("/old", web.restHandler({ ...options, legacyCompat: { enabled: true } }));
  console.log(url);
}

main();
