"""A plain HTTP client for a test's own server."""

import json
from types import SimpleNamespace

import requests


class Web(requests.Session):
    def __init__(self, server, token=None, prefix=""):
        super().__init__()
        self.trust_env = False
        self.base = f"http://{server.http}{prefix}"
        self.headers["Authorization"] = token and f"Bearer {token}"

    def request(self, method, url, **options):
        url = self.base + url if url.startswith("/") else url
        return super().request(method, url, **{"timeout": 30} | options)


def events(response):
    """Server-Sent Events. A comment is an event with only a `comment`."""
    assert response.headers["content-type"] == "text/event-stream", response.text
    fields = {}
    for line in response.iter_lines(chunk_size=None):
        if line:
            name, _, value = line.decode().partition(": ")
            fields[name or "comment"] = value
            continue
        if fields.keys() & {"data", "comment"}:
            usual = {"event": "message", "id": None, "comment": None}
            yield SimpleNamespace(**usual | fields, json=lambda it=fields: json.loads(it["data"]))
        fields = {}


def code(response):
    """Of an RFC 9457 answer, whose other fields have to agree with it."""
    problem = response.json()
    assert response.headers["content-type"] == "application/problem+json", problem
    assert problem["status"] == response.status_code
    assert problem["type"].endswith(problem["code"])
    return problem["code"]
