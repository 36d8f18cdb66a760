"""Notes what a test has on disk, so that the next test can remove it if this one is killed."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from minutebook.domain.runs.credentials import SESSION_ID
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.run_config import RunConfig
from minutebook.runner.workspaces.folders import Git
from minutebook.runner.workspaces.session_folders import remove


class SuiteFolder:
    """It has a file for each try under way, which names the repository of the try's worktree.

    The test holds a lock on it, which the system releases however the test ends.
    """

    def __init__(self, work: Path, suite_id: str) -> None:
        self.path = work / "tests" / suite_id

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        self.path.mkdir(0o700, parents=True)
        with _opened(self.path) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)
            try:
                yield
            finally:
                if not _tries_in(self.path):  # Leave a try that is not cleaned up to the next test.
                    await asyncio.to_thread(remove, self.path)

    def note(self, session_id: str, source: Path | None) -> None:
        (self.path / session_id).write_bytes(os.fsencode(source or ""))

    def forget(self, session_id: str) -> None:
        (self.path / session_id).unlink(missing_ok=True)

    async def clean_up_after_others(self, config: RunConfig) -> None:
        """Remove what killed tests left. Whatever cannot be removed waits for a later test."""
        # An empty folder may belong to a test that is about to lock it.
        for other in {it.parent for it in self.path.parent.glob("*/*")}:
            with suppress(OSError, AgentFailed), _opened(other) as folder:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for noted in _tries_in(other):
                    await _dispose(config, noted.name, os.fsdecode(noted.read_bytes()))
                await asyncio.to_thread(remove, other)


def _tries_in(folder: Path) -> list[Path]:
    return [it for it in folder.iterdir() if SESSION_ID.fullmatch(it.name)]


async def _dispose(config: RunConfig, session_id: str, source: str) -> None:
    harness = next(iter(config.settings.harnesses.values()))
    git = Git(config.containment, harness, config.folders.sessions, session_id)
    config.folders.assign_disposable(session_id, Path(source) if source else None)
    await config.folders.dispose(session_id, git)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
