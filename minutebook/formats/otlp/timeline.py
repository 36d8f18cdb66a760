"""Merges steps into the messages that a session has, so that each message is there once.

A request repeats the history without ids. Its messages are found among the known ones by their
*marks*, which are digests of their content, and only those after the last match are new. That also
holds when the history was cut, summarised or edited.

The result is one list in order of time, with no branches: agents that work in parallel within a
conversation, and an answer that was generated again, follow one another.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from minutebook.formats import base as f
from minutebook.formats.lines import Json
from minutebook.formats.otlp.messages import calls_in, essence
from minutebook.formats.otlp.records import parsed
from minutebook.formats.otlp.steps import SECOND, Ending, Request, Said, Step, Tool, in_batches

MARK_CHARS = 16
SLACK_MESSAGES = 64
"""How many messages beyond twice a history's length are searched for that history."""

_ANSWER, _HISTORY, _EVENT = "a", "h", "e"
_COMPARED = 8
_SOON = 5 * SECOND


@dataclass(slots=True, eq=False)
class Item:
    """A message in the timeline.

    Its id is its mark, a hyphen, and where it was learned: as the answer to a request, from a
    request's history, or from an event of its own. So a redacted message is still recognised.
    """

    id: str
    time: int
    message: Json
    version: int = 0
    """Where the message is stored, or 0 if it is new."""
    run_id: str | None = None
    is_changed: bool = False
    is_redacted: bool = False
    is_counted: bool = False
    """Whether the tool calls of this new item were counted in a message that it replaces."""
    is_in_file: bool = False
    """Whether it only shows where a turn begins, since the session has it from a file."""
    mark: str = field(init=False)
    role: str = field(init=False)

    def __post_init__(self) -> None:
        self.mark, self.role = self.id[:MARK_CHARS], self.message["role"]

    @property
    def origin(self) -> str:
        return self.id[MARK_CHARS + 1 :]

    @property
    def is_answer(self) -> bool:
        return self.origin.startswith(_ANSWER)

    @property
    def is_from_history(self) -> bool:
        return self.origin.startswith(_HISTORY)

    @property
    def has_own_id(self) -> bool:
        return self.origin == _EVENT


@dataclass(slots=True)
class Note:
    """A request or an ending. It follows the message `after`, or else goes where its time says."""

    step: Request | Ending
    after: Item | None = None


class Timeline:
    def __init__(
        self,
        stored: Iterable[Item] = (),
        keyed: Callable[[str], str] = f.digest,
        known_systems: Collection[str] = (),
    ) -> None:
        """`keyed` makes the digests in ids. `known_systems` has the essences of the system prompts
        that the session has, since those may lie before the `stored` messages.
        """
        self.items = list(stored)
        self.removed: list[Item] = []
        self.notes: list[Note] = []
        self.variants: dict[str, Json] = {}
        """Messages that a history has in place of known ones, such as a summary, by essence."""
        self.turn_spans: dict[tuple[str, int], tuple[int, int]] = {}
        """From when to when each turn lasts, where the steps say that they belong to one."""
        self._keyed = keyed
        self._known_systems = known_systems
        self._by_id = {item.id: item for item in self.items}
        self._systems = {item.mark for item in self.items if item.role == "system"}
        self._marks: dict[int, tuple[Json, str]] = {}

    def add_all(self, steps: Sequence[Step]) -> None:
        """After each batch, the older messages are put aside, so that few are compared."""
        settled: list[Item] = []
        for number, some in enumerate(in_batches(steps)):
            sizes = [len(it.seen.history) for it in some if isinstance(it, Request)]
            if number:
                recent = 2 * max(sizes, default=0) + 4 * SLACK_MESSAGES
                settled += self.items[:-recent]
                del self.items[:-recent]
            self._add(some)
        self.items[:0] = settled
        for step in steps:
            turn, is_aside = (step.turn, step.turn_start), all(it.is_aside for it in step.sources)
            if any(turn) and not is_aside:
                start = step.turn_start or min(it.start for it in step.sources)
                since, until = self.turn_spans.get(turn, (start, step.time))
                self.turn_spans[turn] = min(since, start), max(until, step.time)

    def _add(self, steps: Sequence[Step]) -> None:
        """Tools come last, because a request's messages say best what the model saw of them."""
        for step in sorted(steps, key=lambda it: isinstance(it, Tool)):
            match step:
                case Request():
                    self._request(step)
                case Said():
                    self._said(step)
                case Tool():
                    self._tool(step)
                case Ending():
                    self.notes.append(Note(step))

    # Messages with ids of their own

    def _said(self, step: Said) -> None:
        if step.message["role"] != "system":
            item = self._put(self._event_id(step.key), step.time, step.time, step.message)
            item.is_in_file = step.is_in_file and not item.version
        elif self._new_systems([step.message]):
            item = self._item(step.message, step.time, _EVENT)
            self._insert(self._place_for(step.time), [item])

    def _put(self, id_: str, time: int, order: int, message: Json, at: int | None = None) -> Item:
        """Adds a message, or replaces a known one that says less."""
        if known := self._by_id.get(id_):
            self._improve(known, message)
            return known
        item = Item(id_, time, message)
        self._insert(self._place_for(order) if at is None else at, [item])
        return item

    def _improve(self, item: Item, message: Json) -> None:
        if not item.is_redacted and _fullness(message) > _fullness(item.message):
            item.message, item.is_changed = message, True

    def _tool(self, step: Tool) -> None:
        seen = step.seen
        key = f"{step.turn}/{seen.id or seen.span + str(seen.end)}"
        call_id = seen.id or f"call-{f.digest(key)[:MARK_CHARS]}"
        ids = self._event_id(f"call {key}"), self._event_id(f"result {key}")
        if step.is_in_history and (replacements := self._answer_call(step)):
            # The call was recorded by itself if the request that made it came much later.
            for id_, replacement in zip(ids, replacements, strict=True):
                if item := self._by_id.get(id_):
                    self._remove(item, replacement)
        elif step.may_stand_alone:
            call = {"role": "assistant", "parts": [f.call_part(call_id, seen.tool, seen.arguments)]}
            item = self._put(ids[0], seen.start, seen.end, call)
            if seen.result is not None or seen.error is not None or step.is_in_history:
                at = max(self._index(item) + 1, self._place_for(seen.end))
                self._put(ids[1], seen.end, seen.end, _result(step, call_id), at)

    def _answer_call(self, step: Tool) -> tuple[Item, Item | None] | None:
        """If a request's messages have the call, adds its result. Returns the items of both."""
        seen = step.seen
        calls = [
            (item, call)
            for item in self.items
            if item.role == "assistant" and not item.has_own_id
            for call in calls_in(item.message)
        ]
        same = [it for it in calls if seen.id and it[1]["call_id"] == seen.id]
        same = [it for it in same if it[0].time <= seen.end][-1:] or same[:1]
        if not same:  # The tool's span has no id, or one that its framework made up.
            last = next((item for item, _ in reversed(calls) if item.time <= seen.end), None)
            if (
                seen.id
                and seen.parent
                and last
                and last.time < min(step.turn_start, seen.start - _SOON)
            ):
                last = None  # It is an earlier turn's call, whose result is still to come.
            named = [
                (item, call)
                for item, call in calls
                if call["name"] == seen.tool and (item is last or item.time >= step.turn_start)
            ]
            same = [it for it in named if it[0] is last]
            if len(same) > 1:
                same = [it for it in same if parsed(it[1]["arguments"]) == parsed(seen.arguments)]
            if len(same) != 1:
                return (named[0][0], None) if named else None
        [(item, call)] = same
        result, at = _result(step, call["call_id"]), self._index(item) + 1
        mark = self._mark(result)
        if known := next((it for it in self.items[at:] if it.mark == mark), None):
            # A call that was answered before this tool began only has the same name.
            if seen.error is not None and (call["call_id"] == seen.id or known.time >= seen.start):
                parts = [part | {"failed": True} for part in known.message["parts"]]
                self._improve(known, known.message | {"parts": parts})
        elif call["call_id"] and (seen.result is not None or seen.error is not None):
            known = self._item(result, seen.end, _HISTORY)
            self._insert(max(at, self._place_for(seen.end)), [known])
        return item, known

    # Requests

    def _request(self, step: Request) -> None:
        seen = step.seen
        answer = self._by_id.get(self._event_id(step.answer_key)) if step.answer_key else None
        if not seen.is_aside and (seen.system or seen.history or seen.output):
            answer = self._exchange(step)
        if seen.usage or not seen.is_aside:
            self.notes.append(Note(step, answer))

    def _exchange(self, step: Request) -> Item | None:
        """Adds what is new in a request's messages, and returns the item of its answer."""
        seen, history = step.seen, step.seen.history
        talk = [item for item in self.items if item.role != "system"]
        marks = [self._mark(message) for message in history]
        # The past ends with the model's last message. What follows it is this request's own input.
        past = next((n for n in range(len(history), 0, -1) if _by_model(history[n - 1])), 0)
        own = self._own_answer(step, talk, marks)
        later = (n for n, item in enumerate(talk) if item.is_answer and item.time > step.time)
        limit = next(later, len(talk)) if own is None else own
        at, matched = self._align(step, talk, marks[:past], limit)
        limit = max(limit, at)
        new, places = history[matched:past], defaultdict(list)
        for index in range(at, limit):
            places[talk[index].mark].append(index)
        before = talk[:limit]
        for index in range(past, len(history)):
            is_last = index == len(history) - 1
            found = self._known_input(step, before, places[marks[index]], bool(past), is_last)
            if found is None:
                new.append(history[index])
            elif is_last or past:
                # A later request, whose history was cut, may have brought this input first.
                if any(message["role"] != "tool" for message in new):
                    items = [self._item(message, seen.start, _HISTORY) for message in new]
                    self._insert(self._index(talk[found]), items)
                    new = []
                at = max(at, found + 1)
        if own is None:
            by_time = (n for n in range(limit, at, -1) if talk[n - 1].time <= step.time)
            at = next(by_time, at)
        else:
            at = limit
        if not past and _awaits_tool(talk[:at], step.turn_start):
            # A tool is running an agent of its own, so no person wrote this prompt.
            new = [message | {"injected": True} for message in new]
        items = [self._item(message, seen.start, _HISTORY) for message in new]
        answers = self._answers(step) if own is None else []
        place = self._index(talk[at]) if at < len(talk) else len(self.items)
        self._insert(place, items + answers)
        self._add_systems(step, items + answers, place)
        if any(item.role == "tool" for item in items):
            self._replace_lone_tools(items, seen.start)
        return talk[own] if own is not None else next(iter(answers), None)

    def _replace_lone_tools(self, history: list[Item], until: int) -> None:
        """Takes out the calls and results that only a tool's span had given, and a history has."""
        lone = {
            (item.role, item.message["parts"][0].get("call_id")): item
            for item in self.items
            if item.has_own_id and item.role != "user" and item.time <= until
            if item.message["parts"] and not item.is_redacted
        }
        for item in reversed(history) if lone else ():
            parts = item.message["parts"]
            for call_id in filter(None, (part.get("call_id") for part in parts)):
                if replaced := lone.pop((item.role, call_id), None):
                    self._remove(replaced, item)
                    if replaced.message["parts"][0].get("failed"):
                        failed = [part | {"failed": True} for part in parts]
                        item.message = item.message | {"parts": failed}

    def _answers(self, step: Request) -> list[Item]:
        seen = step.seen
        details = {"model": seen.model, "stop_reason": seen.stop_reason}
        return [
            self._item(
                message | details if _by_model(message) else message,
                step.time,
                _HISTORY if step.is_summary or index else self._answer_origin(step.names[0]),
            )
            for index, message in enumerate(seen.output)
        ]

    def _own_answer(self, step: Request, talk: list[Item], marks: list[str]) -> int | None:
        """Finds the request's answer, which is known from the request or from a later history."""
        if not step.seen.output:
            return None
        mark = self._mark(step.seen.output[0])
        origins = {self._answer_origin(name) for name in step.names}
        best, best_score = None, 0
        for index in (n for n, item in enumerate(talk) if item.mark == mark):
            item = talk[index]
            if item.origin in origins:
                return index
            before = [it.mark for it in talk[max(0, index - _COMPARED) : index]]
            pairs = zip(reversed(before), reversed(marks), strict=False)
            context = sum(ours == theirs for ours, theirs in pairs)
            if item.is_answer and not step.is_summary:
                # Another of this request's records may have brought it, long ago.
                is_during = step.seen.start < item.time <= step.time
                if is_during and 0 < context == min(len(marks), _COMPARED):
                    return index
                continue
            # Clocks of different hosts may disagree, so the same place counts as much as the time.
            same_place = bool(marks) and index == len(marks) and context == len(before)
            if same_place or item.time > step.seen.start:
                score = 1 + context + same_place
                best, best_score = (index, score) if score > best_score else (best, best_score)
        return best

    def _align(
        self, step: Request, talk: list[Item], past: list[str], limit: int
    ) -> tuple[int, int]:
        """Returns the index in `talk` after the last match, and how much of `past` that covers."""
        if not past:
            return 0, 0
        whole, wanted = ",".join(item.mark for item in talk), ",".join(past)
        width = MARK_CHARS + 1
        earlier = next((n for n in range(limit, 0, -1) if talk[n - 1].time <= step.seen.start), 0)
        found = whole.rfind(wanted, 0, earlier * width)
        if (found := found if found >= 0 else whole.find(wanted)) >= 0:
            return found // width + len(past), len(past)
        if wanted.startswith(whole):  # The requests in between were lost, or are still to come.
            return len(talk), len(talk)
        # Both are reversed, so that of two equal matches the more recent one wins.
        ours = [item.mark for item in talk[:limit][::-1][: 2 * len(past) + SLACK_MESSAGES]]
        blocks = SequenceMatcher(None, past[::-1], ours).get_matching_blocks()[:-1]
        if not blocks:
            return 0, 0
        matched = len(past) - blocks[0].a
        first_ours, first_theirs = limit - blocks[-1].b - blocks[-1].size, blocks[-1].a
        opening = step.seen.history[: len(past) - first_theirs - blocks[-1].size]
        if first_ours == 0 and step.seen.start < talk[0].time:
            # A later request, whose history was cut, came first. This one has the beginning.
            items = [self._item(message, step.seen.start, _HISTORY) for message in opening]
            self._insert(self._index(talk[0]), items)
        known = {item.mark for item in self.items}
        for message, mark in zip(step.seen.history[:matched], past, strict=False):
            if mark not in known:
                self.variants[essence(message)] = message
        return limit - blocks[0].b, matched

    def _known_input(
        self, step: Request, talk: list[Item], found: list[int], has_past: bool, is_last: bool
    ) -> int | None:
        """Finds a message that follows a request's past, among the places that have its mark.

        A request with no past may come from a program that sends no history, and then the same
        words as in an earlier turn are a new prompt. They are not if that one went unanswered.
        """
        if has_past or not is_last:
            return found[0] if found else None
        for index in found:
            if talk[index].time >= (step.turn_start or step.seen.start):
                return index
        is_unanswered = found and all(it.role != "assistant" for it in talk[found[-1] :])
        return found[-1] if is_unanswered else None

    def _add_systems(self, step: Request, new: list[Item], place: int) -> None:
        is_first = not (self._known_systems or self._systems)
        if not (messages := self._new_systems(step.seen.system)):
            return
        if is_first:
            place = 0 if len(self.items) - len(new) <= SLACK_MESSAGES else place
        elif not new:
            self.variants |= {essence(message): message for message in messages}
            return
        # A result stays next to its call.
        while place < len(self.items) and self.items[place].role == "tool":
            place += 1
        time = min([step.seen.start, *(it.time for it in self.items[place : place + 1])])
        self._insert(place, [self._item(message, time, _HISTORY) for message in messages])

    def _new_systems(self, messages: list[Json]) -> list[Json]:
        """Returns the system prompts that the session lacks, and counts them as known."""
        new = {self._mark(it): it for it in messages if self._mark(it) not in self._systems}
        self._systems.update(new)
        return [message for message in new.values() if essence(message) not in self._known_systems]

    # The list

    def _mark(self, message: Json) -> str:
        """Requests share the objects of their common history, so each is digested once."""
        if id(message) not in self._marks:
            self._marks[id(message)] = message, self._keyed(essence(message))[:MARK_CHARS]
        return self._marks[id(message)][1]

    def _event_id(self, key: str) -> str:
        return f"{self._keyed(key)[:MARK_CHARS]}-{_EVENT}"

    def _answer_origin(self, name: str) -> str:
        return _ANSWER + self._keyed(name)[:MARK_CHARS]

    def _item(self, message: Json, time: int, origin: str) -> Item:
        if not origin.startswith(_ANSWER):
            origin += f"{time:x}.{len(self._by_id):x}"
        item = Item(f"{self._mark(message)}-{origin}", time, message)
        self._by_id[item.id] = item
        return item

    def _insert(self, index: int, items: list[Item]) -> None:
        self.items[index:index] = items
        self._by_id |= {item.id: item for item in items}

    def _remove(self, item: Item, replacement: Item | None) -> None:
        del self._by_id[item.id]
        self.items.remove(item)
        self.removed += [item] * bool(item.version)
        if item.version and replacement and not replacement.version:
            replacement.is_counted, replacement.run_id = True, item.run_id

    def _index(self, item: Item) -> int:
        return next(n for n in range(len(self.items) - 1, -1, -1) if self.items[n] is item)

    def _place_for(self, time: int) -> int:
        """The index after the last message that is no later than `time`.

        The system prompt stays first, although it is dated by whichever request brought it.
        """
        items = self.items
        opening = next((n for n, item in enumerate(items) if item.role != "system"), len(items))
        return next(
            (n for n in range(len(items), opening, -1) if items[n - 1].time <= time), opening
        )


def _by_model(message: Json) -> bool:
    return bool(message["role"] == "assistant")


def _result(step: Tool, call_id: str) -> Json:
    seen = step.seen
    text = f.text_part(seen.result or seen.error or "")
    parts = f.result_parts(call_id, [text], failed=seen.error is not None, tool=seen.tool)
    return {"role": "tool", "parts": parts}


def _fullness(message: Json) -> tuple[bool, int]:
    parts = message["parts"]
    sizes = (
        f.fields(it.get("blob")).get("size") or len(it.get("text") or it.get("arguments") or "")
        for it in parts
    )
    return any(it.get("failed") for it in parts), sum(sizes)


def _awaits_tool(talk: list[Item], since: int) -> bool:
    """Whether a call that was made in this turn has no result yet."""
    answered = set()
    for item in reversed(talk):
        if not since or item.time < since:
            break
        if item.role == "tool":
            answered.add(item.message["parts"][0].get("call_id"))
        elif any(call["call_id"] not in answered for call in calls_in(item.message)):
            return True
    return False
