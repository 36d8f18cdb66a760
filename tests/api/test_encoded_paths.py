"""A value in an HTTP path may have any character, if it is percent-encoded."""

import json
from urllib.parse import quote
from urllib.request import Request, urlopen


def test_an_agents_id_with_a_slash_names_its_session(servers):
    server = servers()
    with server.client() as book:
        headers = {"authorization": f"Bearer {book.create_token('owner', 'admin').secret}"}

        def get(path):
            with urlopen(Request(f"http://{server.http}/v1/{path}", headers=headers)) as reply:
                return json.load(reply)

        for name in ("team/ada", "team/transcript", "team%2Fada", "/ü ?#/"):
            made = book.create_session(key=f"otlp:{name}", harness_session_id=name)
            path = quote(name, safe="")

            assert get(f"sessions/{path}")["session"]["id"] == made.id
            assert get(f"sessions/{path}/transcript")["version"] == made.version
            assert get(f"session-keys/otlp:{quote(name)}")["session"]["id"] == made.id
