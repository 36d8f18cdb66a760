"""What a runner keeps on disk for a session: its scratch folder, and its agent's own files."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from minutebook.domain.runs.credentials import SESSION_ID

_KINDS = ("scratch", "agents")


class SessionFolders:
    def __init__(self, work: Path) -> None:
        self._work = Path(os.path.realpath(work))

    def scratch(self, session_id: str) -> Path:
        return self._made("scratch", session_id)

    def of_agent(self, session_id: str) -> Path:
        return self._made("agents", session_id)

    def stored(self) -> list[str]:
        """Return the ids of the sessions that have a scratch folder or an agent folder."""
        found: set[str] = set()
        for kind in _KINDS:
            with suppress(FileNotFoundError):
                found.update(filter(SESSION_ID.fullmatch, os.listdir(self._work / kind)))
        return sorted(found)

    def tidy(self, session_id: str) -> None:
        """Remove the scratch folder if it is empty. An agent's files stay until an erasure."""
        with suppress(OSError):
            (self._work / "scratch" / session_id).rmdir()

    def erase(self, session_ids: Iterable[str]) -> None:
        for session_id in filter(SESSION_ID.fullmatch, session_ids):
            for kind in _KINDS:
                remove(self._work / kind / session_id)

    def _made(self, kind: str, session_id: str) -> Path:
        (folder := self._work / kind / session_id).mkdir(0o700, parents=True, exist_ok=True)
        return folder


@contextmanager
def made_without_links(top: Path, below: PurePath) -> Iterator[int]:
    """Create and open `top/below` without following symlinks, which an agent could have planted."""
    with ExitStack() as opened:
        opened.callback(os.close, folder := os.open(top, os.O_DIRECTORY))
        for name in below.parts:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            folder = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        yield folder


def remove(folder: Path) -> None:
    """Delete a folder. Whatever cannot be deleted is left for a later attempt.

    `shutil.rmtree` gives up on a tree that is very deep, or that an agent has made read-only.
    """
    for command in (["rm", "-rf"], ["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        if os.path.lexists(folder):
            subprocess.run([*command, folder], env={"PATH": os.defpath}, capture_output=True)
