// Sends, streams and cancels over gRPC, with stubs generated from the proto.
// Usage: build/client HOST:PORT
#include <grpcpp/grpcpp.h>

#include <cstdlib>
#include <iostream>
#include <random>
#include <string>

#include "a2a.grpc.pb.h"

namespace a2a = lf::a2a::v1;

// A context serves one call.
struct Context : grpc::ClientContext {
  Context() { AddMetadata("a2a-version", "1.0"); }
};

void Check(const grpc::Status& status) {
  if (status.ok()) return;
  std::cerr << status.error_message() << "\n";
  std::exit(1);
}

std::string TextOf(const a2a::Artifact& artifact) {
  std::string text;
  for (const auto& part : artifact.parts()) text += part.text();
  return text;
}

a2a::SendMessageRequest Request(const std::string& text) {
  std::random_device random;
  a2a::SendMessageRequest request;
  auto* message = request.mutable_message();
  message->set_message_id(std::to_string(random()) + "-" + std::to_string(random()));
  message->set_role(a2a::ROLE_USER);
  message->add_parts()->set_text(text);
  return request;
}

a2a::Task Send(a2a::A2AService::Stub& stub, const a2a::SendMessageRequest& request) {
  Context context;
  a2a::SendMessageResponse response;
  Check(stub.SendMessage(&context, request, &response));
  return response.task();
}

void Stream(a2a::A2AService::Stub& stub, const a2a::SendMessageRequest& request) {
  Context context;
  auto events = stub.SendStreamingMessage(&context, request);
  for (a2a::StreamResponse event; events->Read(&event);) {
    if (event.has_artifact_update()) {
      std::cout << "stream: " << TextOf(event.artifact_update().artifact()) << "\n";
    }
  }
  Check(events->Finish());
}

a2a::Task Cancel(a2a::A2AService::Stub& stub, const std::string& task_id) {
  Context context;
  a2a::CancelTaskRequest request;
  request.set_id(task_id);
  a2a::Task task;
  Check(stub.CancelTask(&context, request, &task));
  return task;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: client HOST:PORT\n";
    return 2;
  }
  auto channel = grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials());
  auto stub = a2a::A2AService::NewStub(channel);

  const auto task = Send(*stub, Request("hello there"));
  std::cout << "send: " << a2a::TaskState_Name(task.status().state()) << " ";
  for (const auto& artifact : task.artifacts()) std::cout << TextOf(artifact);
  std::cout << "\n";

  Stream(*stub, Request("one two"));

  auto slow = Request("wait");
  slow.mutable_configuration()->set_return_immediately(true);
  const auto canceled = Cancel(*stub, Send(*stub, slow).id());
  std::cout << "cancel: " << a2a::TaskState_Name(canceled.status().state()) << "\n";
}
