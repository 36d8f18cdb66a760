"""The models of `DebugService`."""

from typing import Literal, get_args

from minutebook.api.models import Query, SessionRow
from minutebook.domain.messages import Usage
from minutebook.domain.values import Count, Model, Name

Aspect = Literal["prompt", "text", "tools", "arguments", "results", "verdicts", "usage"]
ASPECTS: tuple[Aspect, ...] = get_args(Aspect)


class DiffSessions(Model):
    session_id: Name
    version: Count | None = None
    other_id: Name = ""
    """By default the same session. It has the same owner."""
    other_version: Count | None = None


class Divergence(Model):
    """The first place at which one aspect differs. A side that has nothing there is absent."""

    aspect: Aspect
    turn: int
    """From 1. Turn 0 is what comes before the first prompt."""
    left: str | None = None
    right: str | None = None


class TurnSide(Model):
    """One side of a turn, which begins at that version of that session. Long texts are cut."""

    session_id: str
    version: int
    prompt: str = ""
    text: str = ""
    calls: str = ""
    results: str = ""
    verdicts: str = ""
    usage: Usage
    erased: bool = False


class TurnDiff(Model):
    turn: int
    """From 1. Turn 0 is what comes before the first prompt."""
    aspects: list[Aspect] = []
    left: TurnSide | None = None
    right: TurnSide | None = None


class Differences(Model):
    first: list[Divergence] = []
    """In the order in which they occur."""
    turns: list[TurnDiff] = []
    """The first of those that differ."""
    same_turns: int = 0
    differing_turns: int = 0


class SessionDiff(Differences):
    left: SessionRow
    right: SessionRow


class GetSessionTree(Query):
    session_id: Name


class TreeNode(Model):
    depth: int = 0
    session: SessionRow


class SessionTree(Model):
    nodes: list[TreeNode] = []
    more: bool = False
    """The family is larger than tree_sessions."""
