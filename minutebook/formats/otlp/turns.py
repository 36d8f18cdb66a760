"""Divides a timeline into turns, and finds the stored run of each.

A turn lasts from one prompt to the next, or to the end that a span or an event reports. The result
must not depend on the order in which records arrive, although a recorded run cannot be withdrawn.
So two things count as different turns only on evidence that no later record can take back. If a
later record divides a turn, the part that is left without a run gets one.

A stored run belongs to the turn that has its last work. That place is the run's *anchor*.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import NamedTuple

from minutebook.formats.otlp.messages import calls_in
from minutebook.formats.otlp.steps import SAME_MOMENT, Ending, Request
from minutebook.formats.otlp.timeline import Item, Note, Timeline
from minutebook.formats.prompts import user_message


@dataclass(slots=True, eq=False)
class StoredRun:
    id: str
    started: int
    worked: int = 0
    """The time of its last usage, or of the last message that a file brought to it."""
    ended: int | None = None
    is_end_guessed: bool = False
    """Whether it was ended only because the next turn began."""
    is_open: bool = False
    is_latest: bool = False
    has_failed: bool = False


@dataclass(slots=True)
class Turn:
    rows: list[Item | Note] = field(default_factory=list)
    """Its messages and its requests."""
    runs: list[StoredRun] = field(default_factory=list)
    ending: Ending | None = None
    """The end that one of the new steps reports."""
    is_over: bool = False
    has_failed: bool = False

    @property
    def run(self) -> StoredRun | None:
        """A turn has several runs if both its file and its telemetry have recorded it."""
        return max(reversed(self.runs), key=lambda it: it.is_open, default=None)

    @property
    def items(self) -> list[Item]:
        return [row for row in self.rows if isinstance(row, Item) and is_work(row)]

    @property
    def requests(self) -> list[Request]:
        steps = (row.step for row in self.rows if isinstance(row, Note))
        return [it for it in steps if isinstance(it, Request) and not it.seen.is_aside]

    @property
    def is_undated(self) -> bool:
        """Whether it is known only from a later request's history, which gives no true times."""
        items = self.items
        is_past = any(it.role == "assistant" for it in items) or not self.requests
        return bool(items) and is_past and all(it.is_from_history for it in items)


class _End(NamedTuple):
    """A division between turns that is known from a stored run."""

    has_failed: bool = False


_Row = Item | Note | StoredRun | _End
_ANCHOR, _REQUEST, _ENDING, _STORED_END = range(4)


def turns_of(timeline: Timeline, runs: Sequence[StoredRun]) -> list[Turn]:
    found = _joined(_divided(_Rows(timeline).with_runs(runs)))
    return [it for it in _paired(found) if it.rows or it.runs or it.ending]


def is_work(item: Item) -> bool:
    """Whether the message needs a run. A system prompt or injected text does not."""
    return item.role in ("assistant", "tool") or _is_prompt(item)


def _is_prompt(item: Item) -> bool:
    if item.role != "user" or item.message.get("injected"):
        return False
    texts = [it for it in item.message["parts"] if "encoded" not in it]
    return "preview" in item.message or not user_message(texts).get("injected")


class _Rows:
    """Puts requests, endings and stored runs in their places among the messages."""

    def __init__(self, timeline: Timeline) -> None:
        self._items = items = timeline.items
        self._spans = timeline.turn_spans.values()
        self._earliest_from = [*accumulate((it.time for it in reversed(items)), min)][::-1]
        self._places = {item: index for index, item in enumerate(items, start=1)}
        self._after: dict[int, list[tuple[int, int, _Row]]] = defaultdict(list)
        reached: dict[str, int] = defaultdict(int)
        for note in sorted(timeline.notes, key=lambda it: (it.step.time, _rank(it))):
            step = note.step
            if isinstance(step, Ending):
                place = max(self._end_at(step.time, step.error is None), reached[step.turn])
            elif note.after in self._places:
                place = self._places[note.after]
                reached[step.turn] = max(reached[step.turn], place)
            else:
                place = self._at(step.time)
            self._after[place].append((step.time, _rank(note), note))

    def with_runs(self, runs: Iterable[StoredRun]) -> Iterator[_Row]:
        messages: dict[str | None, list[Item]] = defaultdict(list)
        for item in filter(is_work, self._items):
            messages[item.run_id].append(item)
        for run in runs:
            self._add_end(run, self._add_anchor(run, messages[run.id]))
            is_bare = run.has_failed and not (run.worked or messages[run.id])
            if is_bare and not self._is_within_a_turn(before := run.started - 1):
                self._after[self._at(before)].append((before, _STORED_END, _End()))
        for place in range(len(self._items) + 1):
            yield from self._items[place - 1 : place] if place else ()
            yield from (row for *_, row in sorted(self._after[place], key=lambda it: it[:2]))

    def _add_anchor(self, run: StoredRun, own: list[Item]) -> int:
        last = run.worked or (0 if own else run.ended or run.started + 1)
        # The records of one request give it slightly different times, so err on the early side.
        time = min(last, max(run.started + 1, last - SAME_MOMENT))
        place = self._at(time)
        own = [it for it in own if run.ended is None or it.time <= run.ended] or own
        if own and (time <= own[-1].time or place < self._places[own[-1]]):
            time, place = 0, self._places[own[-1]]
        self._after[place].append((time, _ANCHOR, run))
        return place

    def _add_end(self, run: StoredRun, place: int) -> None:
        if run.is_open:
            return
        for index in range(place, len(self._items)):  # Some of its messages came after its end.
            if _is_prompt(item := self._items[index]):
                break
            place = index + 1 if item.run_id == run.id and not item.is_from_history else place
        if run.ended is not None and not run.is_end_guessed:
            time = run.ended
        elif place and _is_final_answer(self._items[place - 1]):
            time = self._items[place - 1].time
        else:
            return
        # If the turn has gone on since, the run was ended too early.
        if run.has_failed or not self._is_within_a_turn(time):
            place = max(place, self._end_at(time, not run.has_failed))
            self._after[place].append((time, _STORED_END, _End(run.has_failed)))

    def _is_within_a_turn(self, time: int) -> bool:
        return any(start < time < end for start, end in self._spans)

    def _at(self, time: int) -> int:
        return bisect_right(self._earliest_from, time)

    def _end_at(self, time: int, is_answered: bool) -> int:
        """The next turn may begin at the very moment at which this one ends."""
        place = self._at(time)
        while is_answered and place and (item := self._items[place - 1]).time == time:
            if item.role not in ("user", "system"):
                break
            place -= 1
        return place


def _rank(note: Note) -> int:
    return _ENDING if isinstance(note.step, Ending) else _REQUEST


def _is_final_answer(item: Item) -> bool:
    return item.is_answer and not calls_in(item.message)


def _divided(rows: Iterable[_Row]) -> Iterator[Turn]:
    # What came after the model last acted is the opening of the next prompt's turn.
    turn, opening = Turn(), Turn()
    has_prompt = False
    for row in rows:
        is_begun = bool(turn.rows or turn.runs)
        if isinstance(row, StoredRun):
            (opening if has_prompt or not is_begun else turn).runs.append(row)
        elif isinstance(row, Item) and row.role in ("user", "system"):
            if _is_prompt(row):
                if has_prompt and row.has_own_id:  # Its emitter says that it begins a turn.
                    turn, opening = opening, Turn()
                if turn.rows or turn.runs:
                    yield turn
                turn, has_prompt = Turn(), True
            opening.rows.append(row)
        elif isinstance(row, Note) and isinstance(row.step, Request) and row.step.seen.is_aside:
            (opening if opening.rows or not is_begun else turn).rows.append(row)
        else:
            _extend(turn, opening)
            opening, has_prompt = Turn(), False
            if isinstance(row, _End):
                turn.is_over, turn.has_failed = True, row.has_failed
            elif isinstance(row, Note) and isinstance(ending := row.step, Ending):
                turn.is_over, turn.has_failed, turn.ending = True, ending.error is not None, ending
            else:
                turn.rows.append(row)
            if turn.is_over:
                yield turn
                turn = Turn()
    _extend(turn, opening)
    yield turn


def _joined(turns: Iterable[Turn]) -> list[Turn]:
    """Undoes the divisions that only come from the late date of a history's messages."""
    found: list[Turn] = []
    for turn in turns:
        last, items = found[-1] if found else None, turn.items
        if not (turn.rows or turn.runs or (turn.has_failed and turn.ending)):
            continue
        if last and not (last.is_over or last.items) and items and items[0].is_from_history:
            _extend(last, turn)  # A request came without its messages, and the next one has them.
            found[-1] = Turn(last.rows, last.runs, turn.ending, turn.is_over, turn.has_failed)
        elif turn.is_undated and not _is_prompt(items[0]) and (last := _continued(found, turn)):
            _extend(last, turn)
            if not last.has_failed:
                last.ending, last.has_failed = turn.ending or last.ending, turn.has_failed
        else:
            found.append(turn)
    return found


def _continued(turns: list[Turn], rest: Turn) -> Turn | None:
    """The turn that `rest` completes. An answer after a failure is another attempt's.

    A failure that came without its prompt is passed over, since its place is not known.
    """
    last = next((it for it in reversed(turns) if it.items or not it.has_failed), None)
    is_attempt = rest.ending or any(it.role == "assistant" for it in rest.items)
    return None if last and last.has_failed and is_attempt else last


def _paired(turns: list[Turn]) -> list[Turn]:
    """Turns that came without their messages are those that a later history has."""
    silent: list[Turn] = []
    for is_undated, some in groupby(turns, lambda it: it.is_undated):
        group = list(some)
        if not is_undated:
            after = max((n for n, it in enumerate(group, start=1) if it.items), default=0)
            silent = [it for it in group[after:] if not it.has_failed]
            continue
        recorded = (it for it in silent if it.runs)
        for turn, same in zip([it for it in group if not it.runs], recorded, strict=False):
            turn.runs, same.runs = same.runs, []
        for same in reversed([it for it in silent if not it.runs]):
            group[0].rows[:0], same.rows, same.ending = same.rows, [], None
    return turns


def _extend(turn: Turn, more: Turn) -> None:
    turn.rows += more.rows
    turn.runs += more.runs
