"""The keyed digests by which the index finds a file or a commit without holding its name.

They use the search index's keys. Those outlive a session, so its erasure deletes its rows.
A digest is short, and every match is checked against the log.
"""

from collections.abc import Iterable
from hashlib import blake2s
from typing import NamedTuple

from minutebook.formats.actions import paths
from minutebook.store.keys.sealing import Key

LEAST_COMMIT_DIGITS = 4
_ENDING_NAMES = 3
_SUFFIX_CHARS = 8
_DIGEST_BYTES = 6


class Terms(NamedTuple):
    keys: frozenset[str] = frozenset()
    """The index leads from each of these to its calls."""
    traits: frozenset[str] = frozenset()
    """These are too common to be worth indexing, but they spare a scan from opening most calls."""


def has_key(glob: paths.Glob) -> bool:
    """Whether the index leads straight to the glob's calls."""
    return bool(glob.ending) or len(glob.suffix) >= _SUFFIX_CHARS


class Digests:
    """Remembers names in clear, so make a new one for each batch or query."""

    def __init__(self, key: Key) -> None:
        subkey = bytes.fromhex(key.digest("actions", ""))
        self._keyed = blake2s(key=subkey, digest_size=_DIGEST_BYTES)
        self._known: dict[str, str] = {}
        self._paths: dict[str, Terms] = {}

    def of_call(self, files: Iterable[str], commits: Iterable[str]) -> Terms:
        keys, traits = {*map(self._commit, commits)}, set[str]()
        for path in files:
            terms = self._paths.get(path) or self._paths.setdefault(path, self._of_path(path))
            keys |= terms.keys
            traits |= terms.traits
        return Terms(frozenset(keys), frozenset(traits))

    def of_question(self, glob: paths.Glob | None, commit: str) -> Terms:
        """The terms that every matching call has. There is at most one key."""
        if not glob:
            return Terms(frozenset([self._commit(commit)] if commit else []))
        keys = [self._ending(glob.ending[-_ENDING_NAMES:])] if glob.ending else []
        keys = keys or self._suffixes(glob.suffix)
        return Terms(frozenset(keys), self._traits(glob.names, glob.suffix))

    def _of_path(self, path: str) -> Terms:
        keys, traits = set[str](), set[str]()
        for spelling in paths.spellings(path):
            if names := [name for name in spelling.split("/") if name]:
                keys.update(self._ending(names[-n - 1 :]) for n in range(_ENDING_NAMES))
                keys.update(self._suffixes(names[-1]))
                traits |= self._traits(names, names[-1])
        return Terms(frozenset(keys), frozenset(traits))

    def _ending(self, names: list[str]) -> str:
        return self._digest("e" + "/".join(names))

    def _suffixes(self, name: str) -> list[str]:
        return [self._digest("s" + name[-_SUFFIX_CHARS:])] if len(name) >= _SUFFIX_CHARS else []

    def _commit(self, id_: str) -> str:
        return self._digest("c" + id_[:LEAST_COMMIT_DIGITS])

    def _traits(self, names: list[str], last_name: str) -> frozenset[str]:
        _, dot, extension = last_name.rpartition(".")
        found = [self._digest("n" + name) for name in names]
        return frozenset([*found, self._digest("x" + extension)] if dot else found)

    def _digest(self, text: str) -> str:
        if (known := self._known.get(text)) is None:
            hashed = self._keyed.copy()
            hashed.update(text.casefold().encode(errors="replace"))  # Windows ignores case.
            known = self._known[text] = hashed.hexdigest()
        return known
