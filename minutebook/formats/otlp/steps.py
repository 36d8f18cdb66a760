"""A step is one thing that happened in a conversation, joined from all that was said about it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Literal

from minutebook.domain import limits
from minutebook.formats.lines import Json
from minutebook.formats.otlp.messages import calls_in
from minutebook.formats.otlp.observations import Observation

SECOND = 10**6
_BATCH_STEPS = 200
SAME_MOMENT = SECOND // 4

Patience = Literal["none", "batch", "quiet", "long"]
"""How long a step waits for a record that may still come.

`batch`: for an exporter's next batch, and the steps after it wait too. `quiet`: as long, but it
holds nothing else up. `long`: for work that is still going on.
"""


@dataclass(slots=True, kw_only=True)
class Step:
    time: int
    sources: Sequence[Observation]
    patience: Patience = "none"
    turn: str = ""
    turn_start: int = 0
    is_in_file: bool = False
    """Whether the session's file has the prompt or the usage, so that only a run is lacking."""


@dataclass(slots=True, kw_only=True)
class Request(Step):
    """A call of a model. Its messages are told apart by their content and their place."""

    seen: Observation
    names: list[str]
    """The ids of the records that describe it. Any one of them may have arrived first, alone."""
    shared_id: str = ""
    """The id that the same response has if it also arrives in another way."""
    answer_key: str = ""
    """The key of the `Said` that has its answer, if that is a step of its own."""
    is_summary: bool = False
    """Whether it stands for a whole turn, whose requests did not arrive."""


@dataclass(slots=True, kw_only=True)
class Said(Step):
    """A message that its emitter identifies, and never repeats."""

    key: str
    message: Json
    file_id: str = ""
    """The message's id in the harness's transcript file."""


@dataclass(slots=True, kw_only=True)
class Tool(Step):
    seen: Observation
    is_in_history: bool = True
    """Whether a request's messages may have the same call."""
    may_stand_alone: bool = True
    """Whether to record the call even though no request's messages have it."""


@dataclass(slots=True, kw_only=True)
class Ending(Step):
    """The end of a turn."""

    error: str | None = None
    stop_reason: str = ""
    failures_before: int = 0
    """How many earlier turns of the same trace failed. A long root span has many turns."""
    is_last: bool = True
    """Whether no later turn of the same trace has begun."""

    @property
    def name(self) -> str:
        """A turn fails once, although its request, its agent and its root all report that."""
        return f"failure {self.turn or self.time} {self.failures_before}"


@dataclass(slots=True)
class Joined:
    """Observations about one thing. The earlier ones win where they disagree."""

    pieces: list[Observation] = field(default_factory=list)

    def has(self, *pieces: str) -> bool:
        return any(it.piece in pieces for it in self.pieces)

    def whole(self) -> Observation:
        seen = copy(self.pieces[0])
        for other in self.pieces[1:]:
            seen.join(other)
        seen.start = min(it.start for it in self.pieces)
        return seen


def join_by_time(pieces: Iterable[Observation], starts_only: Sequence[str] = ()) -> list[Joined]:
    """Joins different pieces that end at the same moment, for emitters that give them no id.

    The pieces named in `starts_only` are written as a request starts, so they join by its start.
    """
    found: list[Joined] = []
    near: dict[tuple[str, int], list[Joined]] = defaultdict(list)
    for piece in pieces:
        edge = "start" if piece.piece in starts_only else "end"
        time = getattr(piece, edge)
        slots = range(time // SAME_MOMENT - 1, time // SAME_MOMENT + 2)
        gaps = [
            (gap, it)
            for slot in slots
            for it in near[edge, slot][-limits.FILTER_VALUES.value :]
            if (gap := abs(getattr(it.pieces[0], edge) - time)) <= SAME_MOMENT
            and not it.has(piece.piece)
        ]
        if gaps:
            min(gaps, key=lambda pair: pair[0])[1].pieces.append(piece)
            continue
        found.append(joined := Joined([piece]))
        near["start", piece.start // SAME_MOMENT].append(joined)
        near["end", piece.end // SAME_MOMENT].append(joined)
    return found


def is_final(request: Observation) -> bool:
    """Whether the model failed or gave its answer, instead of asking for a tool."""
    calls = any(map(calls_in, request.output)) or "tool" in request.stop_reason.lower()
    return request.error is not None or (not calls and bool(request.output or request.stop_reason))


def has_waited(sources: Iterable[Observation], patience: Patience, now: int) -> bool:
    """If the wait is not over, notes on each source when it will be."""
    until = _deadline(sources := list(sources), patience)
    hold(sources, until, now)
    return until <= now


def ready(steps: Iterable[Step], now: int) -> list[Step]:
    """The steps that need not wait any longer, in order."""
    # Records are staged for twice this long. So a step that is younger has all of its records,
    # while an older one may have lost some, and then could be taken for another step.
    stale = now - limits.OTLP_WAIT_SECONDS.value * SECOND
    steps = [it for it in steps if any(not s.is_done or s.arrived > stale for s in it.sources)]
    latest: dict[str, int] = defaultdict(int)
    for step in steps:
        latest[step.turn] = max(latest[step.turn], step.time)
    for step in steps:
        # Spans and logs are timed by different clocks, so a child can seem to outlast its parent.
        if isinstance(step, Ending) and step.turn and step.is_last:
            step.time = latest[step.turn]
    found, blocked_until = [], 0
    for step in sorted(steps, key=lambda it: (it.time, isinstance(it, Ending))):
        until = max(_deadline(step.sources, step.patience), blocked_until)
        hold(step.sources, until, now)
        if until <= now:
            found.append(step)
        elif step.patience == "batch":
            blocked_until = blocked_until or until
    return found


def in_batches(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """Divides many steps, if possible where no tool is waiting for the request that called it."""
    start = 0
    for end, step in enumerate(steps, start=1):
        is_rest = isinstance(step, Ending) or (isinstance(step, Request) and is_final(step.seen))
        if end - start >= (_BATCH_STEPS if is_rest else 2 * _BATCH_STEPS) or end == len(steps):
            yield steps[start:end]
            start = end


def hold(sources: Iterable[Observation], until: int, now: int) -> None:
    if until > now:
        for source in sources:
            source.due = min(source.due or until, until)


def _deadline(sources: Iterable[Observation], patience: Patience) -> int:
    if patience == "none":
        return 0
    limit = limits.OTLP_WAIT_SECONDS if patience == "long" else limits.OTLP_BATCH_SECONDS
    return max(it.arrived for it in sources) + limit.value * SECOND
