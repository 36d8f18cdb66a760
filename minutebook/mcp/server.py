"""An MCP server on standard input and output.

It needs four methods. The official SDK would tie every application that installs this client to
one of its major versions, on which agent frameworks disagree.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from minutebook import __version__
from minutebook.domain import errors, limits
from minutebook.domain.values import Model, refusal, well_formed

Json = dict[str, Any]
_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_UNPARSED, _INVALID, _NO_METHOD, _BAD_PARAMETERS = -32700, -32600, -32601, -32602
_REFUSAL_CHARS = 2000


class Tool(NamedTuple):
    """Its description is the docstring of its arguments' model.

    One that `overwrites` may lose what was there, so clients tend to ask a person first.
    """

    name: str
    arguments: type[Model]
    run: Callable[[Any], Json]
    writes: bool = False
    overwrites: bool = False


class Server:
    """`fixed` arguments are given to every tool that has them, and no caller can give them."""

    def __init__(
        self,
        tools: Iterable[Tool],
        fixed: Mapping[str, str] | None = None,
        session_id: Callable[[str], str] = str,
    ) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._session_id = session_id
        self._fixed = dict(fixed or {})

    def serve(self) -> None:
        """One request at a time, until standard input ends."""
        for line in _lines():
            if line is None:
                response: Json | None = _failure(None, _INVALID, "That request is too long.")
            else:
                response = self.respond(line) if line.strip() else None
            if response:
                sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **response}).encode() + b"\n")
                sys.stdout.buffer.flush()

    def respond(self, line: bytes) -> Json | None:
        try:
            frame = json.loads(line)
        except (ValueError, RecursionError):
            return _failure(None, _UNPARSED, "That is not JSON.")
        if not (isinstance(frame, dict) and isinstance(params := frame.get("params") or {}, dict)):
            return _failure(None, _INVALID, "That is not one request.")
        if "id" not in frame or "method" not in frame:
            return None
        match frame["method"]:
            case "initialize":
                asked = params.get("protocolVersion")
                result: Json = {
                    "protocolVersion": asked if asked in _VERSIONS else _VERSIONS[0],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "minutebook", "version": __version__},
                }
            case "ping":
                result = {}
            case "tools/list":
                result = {"tools": [self._described(tool) for tool in self._tools.values()]}
            case "tools/call":
                if not (tool := self._tools.get(str(params.get("name")))):
                    return _failure(frame["id"], _BAD_PARAMETERS, "There is no such tool.")
                result = self._call(tool, params.get("arguments") or {})
            case _:
                return _failure(frame["id"], _NO_METHOD, "There is no such method.")
        return {"id": frame["id"], "result": result}

    def _described(self, tool: Tool) -> Json:
        schema = tool.arguments.model_json_schema()
        # Titles only repeat the names, in a context window.
        del schema["title"]
        properties = {
            name: {key: value for key, value in about.items() if key != "title"}
            for name, about in schema["properties"].items()
            if name not in self._fixed
        }
        required = [name for name in schema.get("required", ()) if name in properties]
        about = " ".join(schema.pop("description").split())
        return {
            "name": tool.name,
            "description": about,
            "inputSchema": schema | {"properties": properties, "required": required},
            "annotations": {
                "readOnlyHint": not tool.writes,
                "destructiveHint": tool.overwrites,
                "openWorldHint": False,
            },
        }

    def _call(self, tool: Tool, given: object) -> Json:
        """A refusal is a result, so that the model can read it and try again."""
        fixed = {k: v for k, v in self._fixed.items() if k in tool.arguments.model_fields}
        try:
            try:
                arguments = tool.arguments.model_validate(
                    given | fixed if isinstance(given, dict) else given
                )
            except ValidationError as error:
                raise refusal(error) from None
            if named := vars(arguments).get("session_id"):
                arguments = arguments.changed({"session_id": self._session_id(named)})
            text, failed = as_text(tool.run(arguments)), False
            limits.TOOL_CHARS.check(len(text))
        except Exception as failure:
            if not isinstance(failure, errors.MinutebookError):
                print(f"{tool.name} failed: {errors.whereabouts(failure)}", file=sys.stderr)
            coded = errors.as_coded(failure)
            text, failed = f"{coded.code}: {coded}"[:_REFUSAL_CHARS], True
        return {"content": [{"type": "text", "text": well_formed(text)}], "isError": failed}


def as_text(answer: object) -> str:
    """As the model gets it, and so as it is measured."""
    return json.dumps(answer, ensure_ascii=False)


def _lines() -> Iterator[bytes | None]:
    """None stands for one that was too long. No part of it is taken for a request."""
    most = limits.REQUEST_BYTES.value
    while line := sys.stdin.buffer.readline(most):
        too_long = False
        while len(line) == most and not line.endswith(b"\n"):
            too_long, line = True, sys.stdin.buffer.readline(most)
        yield None if too_long else line


def _failure(request_id: object, code: int, message: str) -> Json:
    return {"id": request_id, "error": {"code": code, "message": message}}
