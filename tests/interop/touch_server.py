"""An MCP server on standard input and output, whose one tool makes an empty file."""

import json
import sys
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


def outcome(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "files", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": "touch", "inputSchema": SCHEMA}]}}
    if method == "tools/call":
        Path(params["arguments"]["name"]).touch()
        return {"result": {"content": [{"type": "text", "text": "Touched."}]}}
    return {"result": {}} if method == "ping" else {"error": {"code": -32601, "message": method}}


if __name__ == "__main__":
    for frame in map(json.loads, sys.stdin):
        if "id" in frame:
            said = outcome(frame["method"], frame.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": frame["id"], **said}), flush=True)
