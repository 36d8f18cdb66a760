"""An HTTP proxy on loopback, which opens tunnels to one issuer and to nothing else."""

import base64
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class LocalProxy:
    def __init__(self, issuer, login):
        self.tunnels = 0
        proxy, target = self, urlsplit(issuer.url)
        expected = (target.netloc, f"Basic {base64.b64encode(login.encode()).decode()}")

        class Handler(BaseHTTPRequestHandler):
            def do_CONNECT(self):
                if (self.path, self.headers["Proxy-Authorization"]) != expected:
                    return self.send_error(407)
                proxy.tunnels += 1
                with socket.create_connection((target.hostname, target.port)) as far:
                    self.send_response(200)
                    self.end_headers()
                    other = {far: self.connection, self.connection: far}
                    while ready := select.select(other, [], [], 10)[0]:
                        if not (data := ready[0].recv(65536)):
                            break
                        other[ready[0]].sendall(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.address = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
