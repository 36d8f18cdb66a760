"""Assigns the services and their messages to `.proto` files, and writes each file's text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from minutebook.api.declarations import ApiService
from tools.protos.messages import TIMESTAMP, Message, Messages, comment

_FOLDER = "minutebook/v1"
_HEADING = """// Generated from minutebook/api/ by `make generate`. Do not edit.

syntax = "proto3";

package minutebook.v1;"""
_GO_PACKAGE = 'option go_package = "minutebook/v1;minutebookv1";'


def proto_files(
    services: Sequence[ApiService], published: Iterable[FileDescriptorProto]
) -> dict[str, str]:
    """The text of each file, by its path below `proto/`.

    A published message stays in its file. A new one goes with the first service that uses it,
    unless a file that the services share uses it too.
    """
    ours = [file for file in published if file.package == "minutebook.v1"]
    messages = Messages({it.name: it for file in ours for it in file.message_type})
    file_of = {it.name: file.name for file in ours for it in file.message_type}
    file_of[TIMESTAMP] = "google/protobuf/timestamp.proto"
    blocks: defaultdict[str, list[Message]] = defaultdict(list)
    shared = {it.name for it in ours} - {f"{_FOLDER}/{it.proto_file}" for it in services}
    for service in services:
        path = f"{_FOLDER}/{service.proto_file}"
        blocks[path].append(_service(service, messages))
        for name, message in messages.by_name.items():
            if file_of.get(name) in shared:
                file_of = dict.fromkeys(message.uses, file_of[name]) | file_of
        file_of = dict.fromkeys(messages.by_name, path) | file_of
    for name, message in messages.by_name.items():
        blocks[file_of[name]].append(message)

    def text(path: str) -> str:
        needed = {file_of[name] for block in blocks[path] for name in block.uses} - {path}
        imports = "\n".join(f'import "{it}";' for it in sorted(needed))
        parts = [_HEADING, imports, _GO_PACKAGE, *(block.text for block in blocks[path])]
        return "\n\n".join(filter(None, parts)) + "\n"

    return {path: text(path) for path in blocks}


def _service(service: ApiService, messages: Messages) -> Message:
    rpcs = []
    for method in service.methods:
        messages.add(f"{method.name}Request", method.request)
        messages.add(f"{method.name}Response", method.response)
        rpcs.append(_rpc(method.name, method.doc, "", "stream " * method.streams_replies))
    for stream in service.streams:
        written = Path(__file__).with_name("streams") / f"{stream.name}.txt"
        for block in written.read_text().strip().split("\n\n"):
            [name] = re.findall(r"^message (\w+)", block, re.MULTILINE)
            messages.by_name[name] = Message(block, set(re.findall(r"([A-Z]\w+) \w+ =", block)))
        rpcs.append(_rpc(stream.name, stream.doc, "stream ", "stream "))
    return Message(f"{comment(service.doc)}service {service.name} {{\n{''.join(rpcs)}}}")


def _rpc(name: str, doc: str, takes: str, gives: str) -> str:
    signature = f"rpc {name}({takes}{name}Request) returns ({gives}{name}Response);"
    return f"{comment(doc, '  ')}  {signature}\n"
