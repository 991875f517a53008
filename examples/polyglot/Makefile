# Generates from proto/a2a.proto and builds, into $(OUT): `make node`, `make cpp`, or both.
OUT ?= build
PYTHON ?= ../../.venv/bin/python
PROTO := ../../proto/a2a.proto
# The proto imports google/api/*.proto, which come with the googleapis-common-protos package.
GOOGLE := $(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_path('purelib'))")
PROTOC := protoc -I ../../proto -I "$(GOOGLE)"
IMPORTS := google/api/annotations google/api/http google/api/field_behavior

.PHONY: all node cpp
all: node cpp
node: $(OUT)/a2a.binpb
cpp: $(OUT)/client

$(OUT)/a2a.binpb: $(PROTO) | $(OUT)
	$(PROTOC) --include_imports --descriptor_set_out=$@ a2a.proto

$(OUT)/a2a.grpc.pb.cc: $(PROTO) | $(OUT)
	$(PROTOC) --cpp_out=$(OUT) a2a.proto $(IMPORTS:=.proto)
	$(PROTOC) --grpc_out=$(OUT) --plugin=protoc-gen-grpc="$$(command -v grpc_cpp_plugin)" a2a.proto

$(OUT)/google/%.o: $(OUT)/a2a.grpc.pb.cc
	$(CXX) -std=c++17 -I $(OUT) -c -o $@ $(@:.o=.pb.cc)

# The stubs and the client are one unit, since parsing gRPC's headers takes most of the time.
$(OUT)/client: client.cc $(IMPORTS:%=$(OUT)/%.o)
	$(CXX) -std=c++17 -I $(OUT) -o $@ -include a2a.pb.cc -include a2a.grpc.pb.cc $^ \
		$$(pkg-config --cflags --libs grpc++ protobuf)

$(OUT):
	mkdir -p $@
