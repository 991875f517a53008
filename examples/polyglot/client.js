// Sends, streams and cancels over gRPC, with a stub made from the proto's descriptor set.
// Usage: node client.js build/a2a.binpb HOST:PORT
const { randomUUID } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const { loadFileDescriptorSetFromBuffer } = require("@grpc/proto-loader");

function request(text, configuration) {
  return {
    message: { message_id: randomUUID(), role: "ROLE_USER", parts: [{ text }] },
    configuration,
  };
}

const textOf = (artifact) => artifact.parts.map((part) => part.text ?? "").join("");

async function main(descriptorSet, address) {
  const definition = loadFileDescriptorSetFromBuffer(readFileSync(descriptorSet), {
    enums: String,
    arrays: true,
  });
  const { A2AService } = grpc.loadPackageDefinition(definition).lf.a2a.v1;
  const stub = new A2AService(address, grpc.credentials.createInsecure());
  const metadata = new grpc.Metadata();
  metadata.set("a2a-version", "1.0");
  const call = (method, message) => promisify(stub[method]).call(stub, message, metadata);

  const { task } = await call("SendMessage", request("hello there"));
  console.log("send:", task.status.state, task.artifacts.map(textOf).join(""));

  for await (const event of stub.SendStreamingMessage(request("one two"), metadata)) {
    if (event.artifact_update) console.log("stream:", textOf(event.artifact_update.artifact));
  }

  const started = await call("SendMessage", request("wait", { return_immediately: true }));
  const canceled = await call("CancelTask", { id: started.task.id });
  console.log("cancel:", canceled.status.state);
  stub.close();
}

if (process.argv.length !== 4) {
  console.error("usage: node client.js DESCRIPTOR_SET HOST:PORT");
  process.exit(2);
}
main(...process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exit(1);
});
