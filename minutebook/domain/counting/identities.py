"""The digests by which a response, a tool call, a run or a message is recognised in a copy.

Providers give responses and calls random ids, and such an id is an identity by itself. Proxies and
local models use ids like `call_1` again and again, so for those the time and the ids around them
must match too.

Tallies outlast every erasure, so their digests cover only ids, times and counts. A digest of what
was said is kept only in a claim that goes with its session, or is made with that session's key.
"""

import hashlib
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from minutebook.domain import entries as n
from minutebook.domain.counting import marks
from minutebook.domain.counting.marks import Marks
from minutebook.domain.counting.tally import LIVE, Occasion
from minutebook.domain.large_bodies import body_of
from minutebook.domain.messages import Part, ToolCallPart, ToolResultPart, Usage
from minutebook.domain.name_hasher import Digest, NameHasher
from minutebook.domain.session.corrections import is_from_document
from minutebook.domain.session.state import Session
from minutebook.domain.session.telemetry import OWN_RESPONSE, is_retold, is_telemetry
from minutebook.domain.values import is_identifier, to_micros

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{16,}")
_DIFFERENT_CHARS = 8
_SAMPLED_CHARS = 256
_NO_HINT = n.CountedAs.unchecked({})

ToolPart = ToolCallPart | ToolResultPart


class Countable(NamedTuple):
    """A tool call, a failed result, a run, or a response under one of its ids."""

    digest: str
    """The digest of its tally."""
    occasion: Occasion | None = None
    """What tells it from something else that happens to have the same digest."""
    said: str = ""
    """Text that tells it from that too. Only a digest under a session's key is stored."""
    marks: Marks | None = None
    counted_by: str | None = None
    """The session that has counted it, if that is known without a tally."""
    call: str = ""
    """For a live call or result, the digest of the call's tally."""


class Identity(NamedTuple):
    counted: Mapping[int, Countable]
    """A message has one for each tool call and each failed result, by the number of the part.

    A response has one for each of its ids, and a run has one.
    """
    message: str | None = None
    """For an imported message, a digest under the owner's key."""
    names_a_response: bool = False
    """Whether `message` covers a response's id, so that no unrelated session can have it."""
    aliases: Sequence[str] = ()
    """Digests under the owner's key, each of which proves that the entry is a copy.

    A response has those of its `aliases`. A session's first message has one if its id is random.
    """
    leads_to: Sequence[str] = ()
    """For a run or a message, the `aliases` of the next response. What led to a copy is a copy."""
    for_exports: Sequence[n.CountedAs] = ()
    """What an export must say about each of `counted`, and cannot work out from the event."""


class Context(ABC):
    """What identities depend on, besides the entries. Few appends need all of it."""

    def __init__(self, session: Session, naming: NameHasher) -> None:
        self.session = session
        self.naming = naming

    @abstractmethod
    def for_tenant(self, purpose: str, value: str) -> str: ...

    @abstractmethod
    def harness_session_id(self) -> str | None: ...

    @abstractmethod
    def exporter(self, hint: n.CountedAs) -> str | None:
        """The session that the hint names, if the tenant has the event that it names."""

    @cached_property
    def for_conversation(self) -> Digest | None:
        """Makes digests that are equal in every session of one of the harness's conversations."""
        origin = self.session.origin
        id_ = self.harness_session_id() if origin.harness in marks.HARNESSES else None
        if not (id_ and is_unique(id_)):
            return None
        where = f"{id_!r} {origin.relation == 'subagent'}"
        return lambda purpose, value: self.for_tenant(purpose, f"{where} {value}")


@lru_cache(maxsize=256)  # A parser and the rules ask about one id several times in a row.
def is_unique(id_: str) -> bool:
    """Whether an id looks random enough to have been given to nothing else."""
    if len(id_) < 16:
        return False
    return any(map(_is_random, _LONG_WORD.findall(id_))) or _UUID.search(id_) is not None


def is_providers(response_id: str) -> bool:
    """A program has made an id that has a prefix, perhaps from a hash of a plain one."""
    return ":" not in response_id and is_unique(response_id)


def prompt_tokens(usage: Usage) -> int:
    """The size of the request, which stays the same while a response's other counts grow."""
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return (usage.input_tokens or 0) + cached


def may_be_copy(entry: n.Entry) -> bool:
    """A quick test that the commonest live entries fail, since they can have no identity."""
    if entry.source or entry.type == "usage":
        return True
    for part in entry.parts if entry.type == "message" else ():
        if type(part) is ToolCallPart or (type(part) is ToolResultPart and part.failed):
            return True
    return False


def identify(entries: Sequence[n.Entry], context: Context) -> dict[int, Identity]:
    """Maps the index of each entry that could be a copy to its identity."""
    found: dict[int, Identity] = {}
    is_first = context.session.tip is None
    since_response: list[int] = []
    for index, entry in enumerate(entries):
        identity = None
        if entry.type == "message" and not entry.source:
            identity, is_first = _live_message(entry, context), False
        elif entry.type == "message":
            report = _report_on_line(entry, entries[index + 1 : index + 4])
            identity, is_first = _message(entry, report, context, is_first=is_first), False
        elif entry.type == "usage" and (identity := _response(entry, context)):
            for earlier in since_response if identity.aliases else ():
                found[earlier] = found[earlier]._replace(leads_to=identity.aliases)
            since_response.clear()
        elif entry.type == "run_start":
            identity = _run(entry, context)
            since_response.clear()
        if identity:
            found[index] = identity
            if entry.source and entry.type != "usage":
                since_response.append(index)
    return found


def counted_parts(parts: Sequence[Part]) -> Iterator[tuple[int, ToolPart]]:
    """The parts that usage reports count, each with its number."""
    for number, part in enumerate(parts):
        if type(part) is ToolCallPart or (type(part) is ToolResultPart and part.failed):
            yield number, part


def _live_message(entry: n.NewMessage, context: Context) -> Identity | None:
    counted = {}
    for number, part in counted_parts(entry.parts):
        if is_unique(part.call_id):
            call = digest = context.for_tenant("tool_call", part.call_id)
            if part.type != "tool_call":
                digest = context.for_tenant(part.type, part.call_id)
            size = part.blob.size if part.blob else len(body_of(part))
            occasion = Occasion(LIVE, "", _shortened(f"{context.naming.name(part.name)} {size}"))
            counted[number] = Countable(digest, occasion, _sample([part]), call=call)
    is_left_out = entry.inherited or entry.visibility == "context"
    return Identity(counted) if counted and not is_left_out else None


def _message(
    entry: n.NewMessage, report: n.UsageReport | None, context: Context, *, is_first: bool
) -> Identity | None:
    if entry.inherited or entry.visibility == "context":
        return None
    time = _time(entry)
    response = report.response_id if report and time is not None else ""
    counted: dict[int, Countable] = {}
    hints, seen = [], set()
    for ordinal, (number, part) in enumerate(counted_parts(entry.parts)):
        hint = _hint(entry, ordinal)
        if not (hint.key or is_unique(part.call_id)):
            hint = hint.changed({"key": _plain_key(entry, number, part, response, context)})
        hints.append(hint)
        if hint.key or is_unique(part.call_id):
            occasion = _occasion(entry, report, hint)
            if (part.type, part.call_id) in seen:  # A proxy gave parallel calls one id.
                occasion = occasion._replace(place=f"{occasion.place}-{ordinal}")
            seen.add((part.type, part.call_id))
            counted[number] = _call(entry, part, hint, occasion, context)
    if time is None:
        return Identity(counted, for_exports=hints) if counted else None
    if response and not is_identifier(entry.id):
        # An id that a parser made from the record survives a rewrite that changes the response's.
        response = entry.id
    # A subagent can repeat its parent's messages, which must not make the parent a copy of it.
    is_subagent = context.session.origin.relation == "subagent"
    said = f"{is_subagent} {entry.role} {time} {response!r} {_sample(entry.parts)}"
    for_owner = context.naming.for_owner
    aliases = [for_owner("first", f"{entry.id} {said}")] if is_first and _is_own_id(entry) else ()
    return Identity(counted, for_owner("message", said), bool(response), aliases, (), hints)


def _call(
    entry: n.NewMessage, part: ToolPart, hint: n.CountedAs, occasion: Occasion, context: Context
) -> Countable:
    """An imported tool call or failed result."""
    if is_unique(part.call_id):
        digest, found = context.for_tenant(part.type, part.call_id), None
        said = "" if is_identifier(entry.id) or occasion.way != "f" else _sample([part])
    else:
        digest, said = context.for_tenant(f"plain {part.type}", hint.key), hint.fingerprint
        found = _marks(entry, f"{part.type} {part.call_id}", hint.by_telemetry, context)
    if not is_retold(entry):
        return Countable(digest, occasion, said, found, context.exporter(hint))
    # The call was counted with the message's first version, in which the result may not have
    # failed.
    counted_by = context.session.id if part.type == "tool_call" else None
    return Countable(digest, None, "", found and Marks(found.own, [found.own]), counted_by)


def _plain_key(
    entry: n.NewMessage, number: int, part: ToolPart, response: str, context: Context
) -> str:
    """Names a call by its time and the ids around it. It is empty if those are not enough."""
    time, is_named = _time(entry), is_identifier(entry.id)
    is_numbered = (is_from_document(entry) or is_telemetry(entry)) and not _is_own_id(entry)
    around: object = response or entry.id
    if not response and (is_numbered or not is_named or time is None):
        conversation = context.harness_session_id()
        if time is None and not is_unique(conversation or ""):
            return ""
        around = conversation, entry.id if is_named or time is None else ""
    return hashlib.sha256(repr((part.call_id, time, number, around)).encode()).hexdigest()[:24]


def _response(entry: n.UsageReport, context: Context) -> Identity | None:
    id_ = entry.response_id
    if entry.inherited or not (id_ or (entry.source and entry.occurred_at)):
        return None
    size, hint = prompt_tokens(entry.usage), _hint(entry, 0)
    occasion = found = None
    if entry.source:
        # The message's id is not in the digest, since an export may give the message another.
        if hint.fingerprint:
            occasion = Occasion("d")
        elif _way(entry, hint) == "f" and not is_unique(id_) and is_identifier(entry.message_id):
            occasion = Occasion("f", response=_shortened(entry.message_id))
        is_own_id = id_.startswith(OWN_RESPONSE)
        may_lack_it = context.session.has_telemetry or not is_providers(id_)
        if size and (is_own_id or (may_lack_it and not is_telemetry(entry))):
            found = _marks(entry, f"request {size}", is_own_id, context)
    digest = _response_digest(id_, entry, context)
    counted = {0: Countable(digest, occasion, hint.fingerprint, found, context.exporter(hint))}
    if is_providers(entry.former_id):  # A live recording knows the response by that id.
        counted[1] = Countable(_response_digest(entry.former_id, entry, context))
    # A parser may have made an alias from what was said.
    aliases = [context.naming.for_owner("response alias", f"{size} {it}") for it in entry.aliases]
    return Identity(counted, aliases=aliases, for_exports=[hint] if hint.session_id else ())


def _response_digest(id_: str, entry: n.UsageReport, context: Context) -> str:
    # The size of the prompt tells responses apart if a proxy's one id happens to look random.
    known = f"{prompt_tokens(entry.usage)} {id_!r}"
    if is_unique(id_):
        is_shared = bool(entry.source) or is_providers(id_)
    else:
        is_shared = bool(entry.source and entry.occurred_at)
        # A file's first line of a response has fewer output tokens than an export gives for it.
        known += f" {_time(entry)} {None if is_shared else entry.usage.output_tokens}"
        if entry.source and not id_:
            known += f" {context.harness_session_id()!r} {entry.source.start}"
    digest = context.for_tenant if is_shared else context.naming.for_owner
    return digest("response tally", known)


def _run(entry: n.RunStart, context: Context) -> Identity | None:
    if not (entry.source and (entry.source.record_id or is_telemetry(entry))):
        return None
    session_id, time, hint = context.harness_session_id(), _time(entry), _hint(entry, 0)
    if is_telemetry(entry) and not is_unique(session_id or ""):
        session_id = context.session.id  # Two applications may both have a conversation "1".
    # A line's offset changes with the file's line endings, so it is used only as a last resort.
    is_enough = session_id and time is not None
    where = session_id, time, None if is_enough else entry.source.start
    found = None
    if entry.occurred_at and (digest := _for_marks(entry, context)):
        by_telemetry = hint.by_telemetry or is_telemetry(entry)
        found = marks.of_run(digest, entry.occurred_at, by_telemetry=by_telemetry)
    occasion = Occasion(_way(entry, hint), place=str(entry.source.start))
    run = Countable(
        context.for_tenant("run", repr(where)), occasion, "", found, context.exporter(hint)
    )
    return Identity({0: run}, for_exports=[hint])


def _hint(entry: n.Entry, ordinal: int) -> n.CountedAs:
    hints = entry.source.counted_as if entry.source else ()
    return hints[ordinal] if ordinal < len(hints) else _NO_HINT


def _marks(entry: n.Entry, name: str, by_telemetry: bool, context: Context) -> Marks | None:
    digest, by_telemetry = _for_marks(entry, context), by_telemetry or is_telemetry(entry)
    return marks.named(digest, name, by_telemetry=by_telemetry) if digest else None


def _for_marks(entry: n.Entry, context: Context) -> Digest | None:
    """If the conversation has no random id, its two accounts can meet only in one session."""
    is_needed = context.session.has_telemetry or is_telemetry(entry)
    return context.for_conversation or (context.naming.for_stream if is_needed else None)


def _way(entry: n.Entry, hint: n.CountedAs) -> str:
    if hint.session_id:
        return "e"
    return "t" if is_telemetry(entry) else "d" if is_from_document(entry) else "f"


def _occasion(entry: n.NewMessage, report: n.UsageReport | None, hint: n.CountedAs) -> Occasion:
    way, time = _way(entry, hint), f"{_time(entry) or 0:x}"
    if hint.session_id:  # Each format of export gives the message another id and time.
        time = f"{to_micros(hint.occurred_at):x}" if hint.occurred_at else ""
        return Occasion(way, time, message=_shortened(f"{hint.session_id} {hint.version}"))
    response = ""
    if report:
        id_ = report.former_id if is_providers(report.former_id) else report.response_id
        response = _shortened(f"{prompt_tokens(report.usage)} {id_}")
    if is_identifier(entry.id):
        return Occasion(way, time, response, _shortened(entry.id))
    # With no id, a message is known by its time, unless a fork may have given it a new one.
    place = str(entry.source.start if entry.source else 0)
    return Occasion(way, time, response, "" if hint.may_be_retimed else time, place)


def _shortened(id_: str) -> str:
    return f"{zlib.crc32(id_.encode()):x}"


def _report_on_line(message: n.NewMessage, after: Sequence[n.Entry]) -> n.UsageReport | None:
    """Only entries from one line may contribute to an identity, since a batch ends at any line."""
    if message.source and message.id:
        for it in after:
            if it.type == "usage" and it.message_id == message.id and it.source:
                return it if it.source.start == message.source.start else None
    return None


def _is_own_id(entry: n.NewMessage) -> bool:
    """Whether the harness gave the message an id that no other message has."""
    return is_identifier(entry.id) and is_unique(entry.id)


def _is_random(word: str) -> bool:
    return len(set(word)) >= _DIFFERENT_CHARS and not (word.isalpha() and word[1:].islower())


def _time(entry: n.Entry) -> int | None:
    return to_micros(entry.occurred_at) if entry.occurred_at else None


def _sample(parts: Sequence[Part]) -> str:
    """Enough of each part to tell it from another that was written at the same time."""
    samples = []
    for part in parts:
        body, fields = body_of(part), vars(part)
        sample = part.blob.sha256 if part.blob else f"{len(body)} {body[:_SAMPLED_CHARS]!s}"
        samples.append(f"{part.type} {fields.get('call_id')} {fields.get('name')} {sample}")
    return "\0".join(samples)
