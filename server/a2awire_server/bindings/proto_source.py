"""The proto as it is written: under its canonical package name, and with its comments."""

from functools import cache
from importlib import resources

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet


@cache
def canonical_file() -> FileDescriptorProto:
    compiled = (resources.files("a2awire_generated") / "a2a.binpb").read_bytes()
    return FileDescriptorSet.FromString(compiled).file[0]
