"""The HTTP port's endpoints, gathered from the routes that the methods declare."""

import re
from typing import Any, NamedTuple

from minutebook.api.declarations import Method
from minutebook.api.methods import METHODS

PREFIX = "/v1"


class Endpoint(NamedTuple):
    verb: str
    path: str
    method: Method[Any, Any]

    @property
    def in_path(self) -> list[str]:
        return re.findall(r"{(\w+)", self.path)

    @property
    def has_body(self) -> bool:
        """Whether fields outside the path come in a JSON body, instead of the query string."""
        return self.verb not in ("GET", "DELETE")


ENDPOINTS = [Endpoint(*route, method) for method in METHODS for route in method.routes]
