"""Finds the files that a patch changes, in Codex's format or as a unified diff."""

import re
from collections.abc import Iterator

from minutebook.formats.actions.effects import Effect

BEGINNING = "*** Begin Patch"
_CHANGE = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.+)(?:\n\*\*\* Move to: (.+))?", re.MULTILINE
)
_DIFF = re.compile(r"^--- (?:a/)?([^\t\n]+)(?:\t.*)?\n\+\+\+ (?:b/)?([^\t\n]+)", re.MULTILINE)


def changes_in(patch: str) -> Iterator[Effect]:
    if _CHANGE.search(patch):
        for verb, path, moved_to in (it.groups() for it in _CHANGE.finditer(patch)):
            yield Effect("delete" if verb == "Delete" or moved_to else "write", path.strip())
            if moved_to:
                yield Effect("write", moved_to.strip())
        return
    for before, after in (map(str.strip, it.groups()) for it in _DIFF.finditer(patch)):
        yield Effect("delete", before) if after == "/dev/null" else Effect("write", after)
