"""A Messages endpoint on loopback, for the real Claude Code that the SDK runs."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        message = {"id": f"msg_{uuid4().hex}", "role": "assistant", "model": request["model"]}
        message |= {"type": "message", "content": [], "usage": {"input_tokens": 100}}
        events = {
            "message_start": {"message": message},
            "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
            "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": "Teal."}},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}},
            "message_stop": {},
        }
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for name, fields in events.items():
            data = json.dumps({"type": name, **fields})
            self.wfile.write(f"event: {name}\ndata: {data}\n\n".encode())

    def log_message(self, *_):
        pass


@contextmanager
def anthropic_model():
    """Gives the requests so far, and the environment that keeps Claude Code on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        environment = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none"}
        environment |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        environment |= {"HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
        try:
            yield server.requests, environment
        finally:
            server.shutdown()
