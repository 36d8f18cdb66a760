"""The compiled `proto/` files."""

from importlib.resources import files

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from minutebook.wire.protobuf import POOL

_COMPILED = (files("minutebook.wire") / "descriptors.binpb").read_bytes()
FILES = [
    POOL.FindFileByName(file.name)
    for file in FileDescriptorSet.FromString(_COMPILED).file
    if file.package == "minutebook.v1"
]
RPCS = {
    rpc.name: rpc
    for file in FILES
    for service in file.services_by_name.values()
    for rpc in service.methods
}
