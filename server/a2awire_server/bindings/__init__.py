"""The wire: gRPC, HTTP+JSON and JSON-RPC, each a thin way to the same gate."""
