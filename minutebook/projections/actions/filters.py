"""Turns a request for actions, or for blame, into the tests that an action must pass."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import get_args

from minutebook.api.actions import ActionDecider, ActionKind, ActionOutcome, Blame, ListActions
from minutebook.domain import errors
from minutebook.domain.linear_regex import compile_regex
from minutebook.formats.actions import paths
from minutebook.formats.actions.effects import FILE_KINDS, Effect
from minutebook.projections.actions.terms import LEAST_COMMIT_DIGITS, Digests, Terms, has_key
from minutebook.store.keys.sealing import Key

_COMMIT = re.compile(rf"[0-9a-fA-F]{{{LEAST_COMMIT_DIGITS},64}}")


class PathFilter:
    def __init__(self, pattern: str, field: str, *, is_literal: bool = False) -> None:
        self.glob = paths.glob(pattern, is_literal=is_literal)
        self._exact = compile_regex(self.glob.expression, field)
        self._in_any_case = compile_regex(f"(?i){self.glob.expression}", field)

    def matches(self, path: str) -> bool:
        expression = self._in_any_case if paths.is_on_windows(path) else self._exact
        return bool(path) and any(map(expression.fullmatch, paths.spellings(path)))


@dataclass(frozen=True)
class Filter:
    kinds: Collection[ActionKind]
    outcomes: Collection[ActionOutcome] = get_args(ActionOutcome)
    file: PathFilter | None = None
    command: re.Pattern[str] | None = None
    commit: str = ""
    allowed_by: ActionDecider | None = None
    session_id: str = ""
    lineage: Mapping[str, int] | None = None
    """With `session_id`, the last version that the session has of itself and of each ancestor."""

    @property
    def has_key(self) -> bool:
        """Whether the index leads straight to the matching calls."""
        return bool(self.commit or (self.file and has_key(self.file.glob)))

    def terms(self, key: Key) -> Terms:
        return Digests(key).of_question(self.file.glob if self.file else None, self.commit)

    def by_request(self, effects: list[Effect]) -> list[Effect]:
        """The effects that pass the tests which need only the call's own message."""
        if regex := self.command:
            matching = {it.command for it in effects if any(map(regex.search, it.searched))}
            effects = [it for it in effects if it.command in matching]
        return [it for it in effects if it.kind in self.kinds]

    def has_commit(self, printed: str) -> bool:
        """Either id may be the shorter one."""
        shared = min(len(printed), len(self.commit))
        return not self.commit or (shared > 0 and printed[:shared] == self.commit[:shared])


def of_listing(query: ListActions, lineage: Mapping[str, int]) -> Filter:
    usual = FILE_KINDS if query.file else ("command",) if query.command else get_args(ActionKind)
    if query.file and query.kinds and not set(query.kinds) <= set(FILE_KINDS):
        raise errors.InvalidArgument(
            "kinds: only read, write and delete have a file, so give those or none.", field="kinds"
        )
    return Filter(
        kinds=query.kinds or usual,
        outcomes=[query.outcome] if query.outcome else get_args(ActionOutcome),
        file=PathFilter(query.file, "file") if query.file else None,
        command=compile_regex(query.command, "command") if query.command else None,
        allowed_by=query.allowed_by,
        session_id=query.session_id,
        lineage=lineage,
    )


def of_blame(query: Blame) -> Filter:
    if not (target := query.target.strip()):
        raise errors.InvalidArgument("target: give a commit's id or a file's path.", field="target")
    if _COMMIT.fullmatch(target):
        return Filter(kinds=["commit"], commit=target.lower())
    file = PathFilter(target, "target", is_literal=True)
    return Filter(kinds=["write", "delete"], outcomes=["succeeded", "unknown"], file=file)
