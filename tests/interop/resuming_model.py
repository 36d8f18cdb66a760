"""One loopback model for Claude Code, Codex and pi: Anthropic's Messages and OpenAI's Responses.

Asked for the order, it reasons and reads a file with a tool. To anything else it says `Noted.`
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

ASK = "Where is my order?"
COMMAND = "cat order.txt"
SIGNATURE = "c2lnbmVkIGJ5IHRoZSBwcm92aWRlcg=="


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        history = request.get("messages") or request["input"]
        self.server.histories.append(history)
        sent = json.dumps(history)
        calls = ASK in sent and COMMAND not in sent
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in (_messages if "messages" in request else _responses)(request, calls):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def _messages(request, calls):
    blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": "Noted."}])]
    if calls:
        [tool] = (it["name"] for it in request["tools"] if it["name"].lower() == "bash")
        thought = {"type": "thinking_delta", "thinking": "It is in a file."}
        signed = {"type": "signature_delta", "signature": SIGNATURE}
        arguments = {"type": "input_json_delta", "partial_json": json.dumps({"command": COMMAND})}
        call = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": tool, "input": {}}
        blocks = [({"type": "thinking", "thinking": ""}, [thought, signed]), (call, [arguments])]
    message = {"id": f"msg_{uuid4().hex}", "role": "assistant", "model": request["model"]}
    message |= {"type": "message", "content": [], "usage": {"input_tokens": 100}}
    yield {"type": "message_start", "message": message}
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": it} for it in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}


def _responses(_request, calls):
    content = [{"type": "output_text", "text": "Noted."}]
    items = [{"type": "message", "role": "assistant", "content": content}]
    if calls:
        call = {"name": "exec_command", "arguments": json.dumps({"cmd": COMMAND})}
        items = [
            {"type": "reasoning", "summary": [], "encrypted_content": SIGNATURE},
            {"type": "function_call", "call_id": f"call_{uuid4().hex}", **call},
        ]
    response = {"id": f"resp_{uuid4().hex}"}
    yield {"type": "response.created", "response": response}
    yield from ({"type": "response.output_item.done", "item": item} for item in items)
    usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    yield {"type": "response.completed", "response": response | {"usage": usage}}


@contextmanager
def serving():
    """Yields the model's URL, and the history in each request so far."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.histories = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.histories
        finally:
            server.shutdown()
