"""A webhook's caller, who has nothing but HTTP."""

import json
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode


class Answer(NamedTuple):
    status: int
    body: dict
    headers: dict


class Hook:
    def __init__(self, address, service_id, secret):
        self.address, self.path, self.secret = address, f"/v1/hooks/{service_id}", secret

    def post(self, body, headers=None, **query):
        return self._ask("POST", self.path, query, body, headers)

    def get(self, path, **query):
        return self._ask("GET", path, query, None, None)

    def _ask(self, method, path, query, body, headers):
        headers = {"Authorization": f"Bearer {self.secret}", **(headers or {})}
        body = body.encode() if isinstance(body, str) else body
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(method, f"{path}?{urlencode(query)}", body, headers)
            response = connection.getresponse()
            return Answer(response.status, json.load(response), dict(response.getheaders()))
