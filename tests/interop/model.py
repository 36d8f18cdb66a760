"""A chat-completions endpoint on loopback that does what the last user message says."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

# As a person says it, or as the runner quotes a call that was approved late.
_TOUCH = re.compile(r"touch (?:\W+name\W+)?(\w+)")
_CITABLE = re.compile(r'"n\W+(\d+)[^{}]*?(magic-[a-z]+)')
USAGE = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}


class Model(ThreadingHTTPServer):
    """`touch NAME` calls a tool, `ramble` never ends, and `recall` repeats every `magic-WORD`.

    `wait PATH` stops in mid-answer until there is such a file. Asked to reflect, it proposes the
    first `magic-WORD` of the transcript. `Please investigate` reads a transcript with a tool.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        self.requests = []

    def deltas(self, request):
        messages, tools = request["messages"], request.get("tools", [])
        said = json.dumps(messages[-1]["content"])
        self.requests.append(request)
        if "candidates" in said and (shown := _CITABLE.search(said)):
            fact = {"key": "code-word", "value": shown[2], "evidence": [int(shown[1])]}
            yield {"content": json.dumps({"candidates": [fact]})}
        elif not tools:
            yield {"content": "A title"}
        elif messages[-1]["role"] == "tool":
            yield {"content": " ".join(["Done.", *re.findall(r"magic-[a-z]+", said)])}
        elif "Please investigate" in said:
            [name] = [
                it for tool in tools if (it := tool["function"]["name"]).endswith("transcript")
            ]
            function = {"name": name, "arguments": "{}"}
            yield {
                "tool_calls": [{"index": 0, "id": "r", "type": "function", "function": function}]
            }
        elif touch := _TOUCH.findall(said):
            yield {"tool_calls": [_touching(touch[-1], tools, len(messages))]}
        elif "recall" in said:
            yield {
                "content": " ".join(re.findall(r"magic-[a-z]+", json.dumps(messages))) or "Nothing"
            }
        elif "ramble" in said:
            for number in count():  # Numbered, since fast-agent drops a chunk that repeats.
                if self.closing.wait(0.1):
                    return
                yield {"content": f"and on {number} "}
        elif gate := re.search(r"wait (/[\w/.-]+)", said):
            yield {"content": "Waiting."}
            while not (Path(gate[1]).exists() or self.closing.wait(0.05)):
                pass
            yield {"content": " Over."}
        else:
            yield from ({"content": word} for word in ("Hello ", "from ", "the model."))


def _touching(name, tools, number):
    names = [tool["function"]["name"] for tool in tools]
    own = [each for each in names if each.endswith("touch")]
    arguments = {"name": name} if own else {"command": f"touch {name}", "description": "Touch"}
    function = {"name": own[0] if own else "bash", "arguments": json.dumps(arguments)}
    return {"index": 0, "id": f"call_{number}", "type": "function", "function": function}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):
            finish = "stop"
            for delta in self.server.deltas(request):
                finish = "tool_calls" if "tool_calls" in delta else finish
                self._send({"delta": {"role": "assistant", **delta}})
            self._send({"delta": {}, "finish_reason": finish}, usage=USAGE)
            self.wfile.write(b"data: [DONE]\n\n")

    def do_GET(self):
        self.send_error(404)

    def log_message(self, *_):
        pass

    def _send(self, choice, **rest):
        chunk = {"id": "r", "object": "chat.completion.chunk", "created": 0, "model": "m"}
        chunk |= {"choices": [{"index": 0, **choice}], **rest}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        self.wfile.flush()


@contextmanager
def serving():
    with Model() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            model.closing.set()
            model.shutdown()
