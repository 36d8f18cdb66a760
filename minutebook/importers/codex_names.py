"""Gives Codex sessions the names that are only in Codex's `session_index.jsonl`.

Codex adds a line to that file whenever a thread is named. A session keeps its latest line as a side
file, which also tells the next import that the session has that name already.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from minutebook.api.sources import SessionSources
from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.entries import Source, SourceMark
from minutebook.domain.messages import Original
from minutebook.domain.values import UNIX_EPOCH, is_identifier
from minutebook.formats import base as f
from minutebook.formats.file_reader import Problem
from minutebook.formats.lines import Lines
from minutebook.importers.files import Stamp, stamp_of
from minutebook.importers.reports import FILE_ERRORS, Report
from minutebook.importers.side_files import was_redacted

_INDEX = "session_index"
_KEY_PREFIX = "codex:"
_FOLDERS_ABOVE = 5
"""A rollout is at most this far below the index, in `sessions/YYYY/MM/DD`."""
_NOT_OURS_TO_NAME = (errors.SessionNotFound, errors.SessionErased, errors.PermissionDenied)


class _Name(NamedTuple):
    text: str
    given_at: datetime
    line: bytes
    file: Path


def is_index(path: Path) -> bool:
    """Whether this is Codex's index, or one session's line of it from an export."""
    return path.name.startswith(_INDEX) and path.suffix == ".jsonl"


class ThreadNames:
    def __init__(self, book: Client, *, following: bool) -> None:
        """With `following`, a new name reaches its session even if the rollout has not changed."""
        self._book = book
        self._following = following
        self._stamps: dict[Path, Stamp] = {}
        self._names: dict[str, _Name] = {}
        """By the session's key."""
        self._due: set[str] = set()

    def import_index(self, path: Path) -> Report:
        """Names the sessions that are stored. Others are named when their rollouts are imported."""
        report = Report(path, "unchanged", format="codex")
        try:
            self._stamps.pop(path, None)
            for problem in self._read(path):
                report.note([problem])
            self._due.update(key for key, name in self._names.items() if name.file == path)
            if renamed := self._store_due():
                report.status, report.records = "updated", renamed
        except FILE_ERRORS as error:
            report.fail(error)
        return report

    def name(self, reports: Sequence[Report]) -> Iterator[Report]:
        """Names the sessions of these reports from the index above their files. Yields failures."""
        rollouts = [it for it in reports if it.session_key.startswith(_KEY_PREFIX)]
        folders = {folder for it in rollouts for folder in it.path.parents[:_FOLDERS_ABOVE]}
        for index in filter(stamp_of, sorted(it / f"{_INDEX}.jsonl" for it in folders)):
            try:
                self._read(index)
            except FILE_ERRORS as error:
                (failure := Report(index, "failed", format="codex")).fail(error)
                yield failure
        self._due.update(it.session_key for it in rollouts if it.session_key in self._names)
        self._store_due()

    def _read(self, index: Path) -> list[Problem]:
        """Loads the index if it has changed, and returns its damaged lines."""
        if not (stamp := stamp_of(index)) or stamp == self._stamps.get(index):
            return []
        problems = []
        latest: dict[str, _Name] = {}
        with index.open("rb") as file:
            for line in Lines().read(file):
                if line.problem:
                    problems.append(Problem(line.number, line.problem))
                entry = line.record or {}
                key, text = _KEY_PREFIX + f.name(entry.get("id")), f.text(entry.get("thread_name"))
                given_at = f.instant(entry.get("updated_at")) or UNIX_EPOCH
                known = latest.get(key) or self._names.get(key)
                if (
                    text.strip()
                    and is_identifier(key)
                    and not (known and known.given_at > given_at)
                ):
                    latest[key] = _Name(text, given_at, line.data.strip() + b"\n", index)
        if self._following:
            self._due.update(key for key, name in latest.items() if name != self._names.get(key))
        self._names |= latest
        self._stamps[index] = stamp
        return problems

    def _store_due(self) -> int:
        """Returns how many sessions got a new name."""
        renamed = 0
        while keys := sorted(self._due)[: limits.SOURCE_KEYS.value]:
            for key, stored in zip(keys, self._book.find_sources(keys), strict=False):
                self._due.remove(key)
                with suppress(*_NOT_OURS_TO_NAME):
                    renamed += bool(stored.session_id) and self._store(key, stored)
        return renamed

    def _store(self, key: str, stored: SessionSources) -> bool:
        name = self._names[key]
        file_name = f"{_INDEX}-{f.digest(key)}.jsonl"
        before = next((it for it in stored.sources if it.name == file_name), None)
        sha256 = hashlib.sha256(name.line).hexdigest()
        if before and before.sha256 == sha256:
            return False
        generation = before.generation + 1 if before else 1
        mark = SourceMark(
            source=Source(name=file_name, generation=generation, end=len(name.line)),
            sha256=sha256,
            path=str(name.file),
            side_file=True,
            original=Original(data=name.line),
        )
        try:
            self._book.append(stored.session_id, [f.title(name.text, generated=True), mark])
        except errors.InvalidArgument as error:
            if was_redacted(error):
                return False
            raise
        return True
