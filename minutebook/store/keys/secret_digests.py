"""The keyed digests of secrets, which are equal across a tenant's owners."""

from base64 import b64decode, b64encode
from collections.abc import Iterable

import orjson

from minutebook.domain.errors import StoreCorrupt
from minutebook.domain.secrets.traces import Finder, Trace, traces_of
from minutebook.store.keys.tenant_keys import tenant_key
from minutebook.store.log.event_log import Log

FINGERPRINT_CHARS = 16
_PLACE = "purge/traces"


class SecretDigests:
    def __init__(self, log: Log, tenant: str) -> None:
        self._key = tenant_key(log, tenant)

    def fingerprint(self, identity: bytes) -> str:
        return self._key.digest("secret", identity.decode("latin-1"))[:FINGERPRINT_CHARS]

    def sealed_traces(self, texts: Iterable[bytes]) -> str:
        """A sketch says a little about its text, so traces are not stored in clear."""
        traces = [tuple(it) for it in sorted(set(traces_of(texts, self._digest)))]
        return b64encode(self._key.seal(orjson.dumps(traces), _PLACE)).decode()

    def finder(self, sealed_traces: Iterable[str]) -> Finder:
        return Finder((trace for it in sealed_traces for trace in self._opened(it)), self._digest)

    def _opened(self, sealed: str) -> list[Trace]:
        try:
            return [Trace(*it) for it in orjson.loads(self._key.open(b64decode(sealed), _PLACE))]
        except StoreCorrupt:
            # The store was restored from a backup that is older than the tenant's key.
            return []

    def _digest(self, text: bytes) -> str:
        return self._key.digest("trace", text.decode("latin-1"))
