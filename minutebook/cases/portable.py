"""Takes two things out of recorded text: secrets, and the folder that the agent worked in."""

import hashlib
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from minutebook.domain.secrets.detection import secrets_in
from minutebook.domain.secrets.masking import texts_in
from minutebook.domain.secrets.traces import MASK, Finder, traces_of
from minutebook.domain.values import Model, well_formed

T = TypeVar("T")

MASKED = re.compile(re.escape(MASK.decode()) + r"\**")
"""What stands for a secret. A purge pads it with stars."""
_PATH_START = r"(?:(?<![\w./~-])|(?<=\\n))"
_PATH_END = r"(?![\w-]|\.\w)"


def with_texts(value: T, change: Callable[[str], str]) -> T:
    """Returns the value with `change` applied to each text in it, the names of arguments too."""
    result: Any = value
    if isinstance(value, str):
        result = change(value)
    elif isinstance(value, list):
        result = [with_texts(it, change) for it in value]
    elif isinstance(value, dict):
        result = {change(key): with_texts(it, change) for key, it in value.items()}
    elif isinstance(value, Model):
        result = value.changed({key: with_texts(it, change) for key, it in vars(value).items()})
    return result  # type: ignore[no-any-return]


class Secrets:
    """Masks every copy of the secrets that the scanner finds anywhere in `sources`.

    All masks are the same, so a case does not show how long a secret is.
    """

    def __init__(self, sources: list[Any]) -> None:
        found = {
            text for secret in secrets_in(b"\n".join(texts_in(sources))) for text in secret.texts
        }
        self.count = len(found)
        self._finder = Finder(traces_of(found, _digest), _digest)

    def masked(self, text: str) -> str:
        return self.masked_bytes(well_formed(text).encode()).decode(errors="replace")

    def masked_bytes(self, data: bytes) -> bytes:
        pieces, done = [], 0
        for span in self._finder.spans(data) if self.count else ():
            if span.start >= done:
                pieces += [data[done : span.start], MASK]
            done = max(done, span.end)
        return b"".join([*pieces, data[done:]])


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


class Folders(Model):
    """The folders that an agent worked in."""

    paths: list[str] = []
    session_ids: list[str] = []
    """A runner names a worktree or a scratch folder after its session."""

    def relative(self, text: str) -> str:
        """Writes each of the folders as a dot, so that `/srv/shop/a.py` becomes `./a.py`."""
        for pattern in self._patterns_in(text):
            text = re.sub(_PATH_START + pattern + _PATH_END, ".", text)
        return text

    def _patterns_in(self, text: str) -> Iterable[str]:
        for session_id in self.session_ids:
            if f"/{session_id}" in text:
                above = r"(?:/[^\s/\"':=]{1,255}){0,30}?/(?:scratch|worktrees/[0-9a-f]{8})/"
                yield above + re.escape(session_id)
        for path in sorted((it.rstrip("/\\") for it in self.paths), key=len, reverse=True):
            if len(path) > 2 and path in text:  # Not the root, and not a drive.
                yield re.escape(path)
