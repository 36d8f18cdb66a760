"""From a bearer token to who is calling."""

import hmac
import re
from dataclasses import dataclass, replace

from minutebook.domain.errors import Unauthenticated
from minutebook.domain.events import Caller

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass(frozen=True)
class HomeToken:
    """The one token of an embedded home, which stands for the home's owner."""

    token: str
    owner: Caller

    def authenticate(self, authorization: str, traceparent: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        matches = hmac.compare_digest(token.strip().encode(), self.token.encode())
        if scheme.lower() != "bearer" or not matches:
            raise Unauthenticated
        trace = _TRACEPARENT.match(traceparent)
        return replace(self.owner, trace_id=trace[1]) if trace else self.owner
