"""Turns the present state of a document into entries, and its bytes into pieces.

Every entry has a record id that follows from what it says. The server drops the ids that it has
already, so sending a whole document again stores only what has changed.
"""

import hashlib
import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import NamedTuple

from pydantic import ValidationError

from minutebook.api.options import NewSession
from minutebook.domain import bounded_json, limits
from minutebook.domain.entries import Entry, FrameworkState, Rewind, Source, SourceMark
from minutebook.domain.errors import InvalidArgument, LimitExceeded, MinutebookError
from minutebook.domain.messages import Original
from minutebook.domain.session import pieces
from minutebook.domain.values import MOST_COUNT, headline, refusal
from minutebook.formats.base import digest, usage_warnings
from minutebook.formats.document_parser import Cut, Parsed, parse
from minutebook.formats.documents import Derived, DocumentFormat
from minutebook.formats.file_reader import Problem, storable
from minutebook.formats.lines import Json, NotATranscript

_MESSAGES = ("message", "compaction")
_QUOTE_CHARS = 150
_PIECE_BYTES = 4 * limits.KIB
_LONGEST_PIECE_BYTES = 8 * _PIECE_BYTES
_PIECE_END = re.compile(rb"\},|\\n|\. |\Z")
_NO_TAIL = hashlib.sha256().hexdigest()


class Extract(NamedTuple):
    """What one session keeps as its original: a whole file, or its own share of one."""

    name: str
    data: bytes
    parsed: Parsed | None = None


@contextmanager
def faults_of(form: type[DocumentFormat]) -> Iterator[None]:
    """Makes a fault in a plugin's format fail one file, instead of ending the whole import."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MinutebookError) or form.__module__.startswith("minutebook."):
            raise
        # Leave out the error's message, which may quote the file.
        raise InvalidArgument(
            f"The format {form.harness} failed on this file with {type(error).__name__}."
        ) from error


def extracts(form: type[DocumentFormat], name: str, data: bytes) -> Iterator[Extract]:
    """Divides a file among the sessions that it holds."""
    parsed = parse(data, form.record_paths)
    with faults_of(form):
        shares = form.split(parsed.documents)
    if len(shares) < 2:
        yield Extract(name, data, parsed)
        return
    for session_id, documents in shares.items():
        yield extract_of(session_id, documents)
    if parsed.damaged:
        number, reason = parsed.damaged[0]
        raise NotATranscript(f"line {number} is {reason}; the other lines were imported")


def extract_of(session_id: str, documents: Iterable[Json], suffix: str = ".jsonl") -> Extract:
    lines = (json.dumps(it, ensure_ascii=False, separators=(",", ":")) + "\n" for it in documents)
    name = re.sub(r"[^\w-]", "_", session_id, flags=re.ASCII)[:200]
    return Extract(name + suffix, "".join(lines).encode(errors="backslashreplace"))


class DocumentReading:
    """One session's documents, mapped. It needs only the bytes and their file's name."""

    def __init__(self, form: type[DocumentFormat], path: PurePath, extract: Extract) -> None:
        self.parsed = extract.parsed or parse(extract.data, form.record_paths)
        self.sha256 = hashlib.sha256(extract.data).hexdigest()
        self.problems = [Problem(*damage) for damage in self.parsed.damaged]
        self._form = form
        self._size = len(extract.data)
        self._tips: dict[str | None, str] = {}
        """The last message of the file's own session (None), and of each subagent's, by key."""
        with faults_of(form), usage_warnings() as warnings:
            session, derived, problems, self.is_provisional = form.read(path, self.parsed.documents)
            self._time = session.get("occurred_at")
            self._derived = _merged(self._linked(derived))
        self.problems += (Problem(1, what) for what in problems)
        self.problems += (Problem(1, what, damaged=False) for what in dict.fromkeys(warnings))
        self.record_ids: set[str] = set()
        """The ids of the entries and pieces so far, including those that were `known`."""
        times = (it.entry["occurred_at"] for it in self._derived)
        started = session.get("occurred_at") or next(filter(None, times), None)
        self.session: NewSession = {
            "harness": form.harness,
            "runtime": "import",
            **session,
            "occurred_at": started,
        }
        self._tags = {id(cut.record): self._tag(cut) for cut in self.parsed.cuts if cut.record}

    def set_apart(self, name: str) -> None:
        """Makes every key and response id depend on `name`, so that no other session has them."""
        suffix = suffix_for(name)
        self.session["key"] = f"{self.session['key']}{suffix}"
        for index, (entry, records, child) in enumerate(self._derived):
            ids = {it: entry[it] + suffix for it in ("response_id", "child_key") if entry.get(it)}
            for hint in _hints(entry)["counted_as"]:
                hint["key"] = f"{hint.get('key')}{suffix}"
            if child:
                child = {**child, "key": f"{child['key']}{suffix}"}
            self._derived[index] = Derived(entry | ids, records, child)

    def entries(
        self, name: str, known: Container[str] = ()
    ) -> Iterator[tuple[NewSession | None, Entry]]:
        """Yields each entry and its subagent, if any. It leaves out the `known` record ids."""
        seen: Counter[str] = Counter()
        lineages: dict[object, str] = {}
        """Maps each message's id to a digest of its own and all its ancestors' ids."""
        place = lineage = ""
        for entry, records, child in self._derived:
            kind = entry["type"]
            if kind in _MESSAGES:
                place = entry["id"]
                lineage = digest([lineages.get(entry["parent_id"], ""), entry["id"]])
                lineages[entry["id"]] = lineage
            said = digest([_comparable(entry), kind in _MESSAGES and lineage])
            seen[said] += 1
            # An export can give an entry the record id that it had in the agent's own file.
            record_id = entry.get("source", {}).get("record_id") or f"{kind}:{said}-{seen[said]}"
            self.record_ids.add(record_id)
            if record_id in known:
                continue
            # A plan repeats the tool call before it, so the two are redacted together.
            own = _subject(entry) or record_id
            at = (place, lineage) if kind in (*_MESSAGES, "plan") else (own, own)
            fields = entry | {"source": dict(_source(name, record_id, *at)) | _hints(entry)}
            if kind == "message":
                tags = [
                    _message_tag(entry),
                    *(self._tags[id(it)] for it in records if id(it) in self._tags),
                ]
                fields["repeats"] = [*dict.fromkeys(tags)][: limits.FILTER_VALUES.value]
                fields["provisional"] = self.is_provisional
            try:
                yield child, storable(fields)
            except (ValidationError, LimitExceeded) as error:
                what = refusal(error) if isinstance(error, ValidationError) else error
                self.problems.append(Problem(1, f"a {kind} was left out: {what}"))

    def pieces(self, name: str, known: Container[str] = ()) -> Iterator[Entry]:
        """Yields the entries that store the bytes, leaving out the `known` record ids."""
        quotes = _Quotes(self._derived, self._tags)
        ids = []
        for cut in self.parsed.cuts:
            tag, tags = self._tags.get(id(cut.record)) or self._tag(cut), None
            for data in _divided(cut.data):
                ids.append(hashlib.sha256(tag.encode() + data).hexdigest()[:24])
                self.record_ids.add(ids[-1])
                if ids[-1] not in known:
                    tags = tags or [tag, *quotes.messages_in(cut.record)]
                    # Nothing says whose text a damaged line holds, so any redaction removes it.
                    is_unread = cut.record is None and not cut.data.isspace()
                    yield _piece(name, ids[-1], data, tags, is_unread=is_unread)
        for record_id, data in pieces.indexes(ids, self.sha256):
            self.record_ids.add(record_id)
            if record_id not in known:
                yield _piece(name, record_id, data, [])

    def rewind(self, name: str, subagent: str | None = None) -> Rewind:
        """Makes the last message of the file's session, or of the one with this key, the tip."""
        source = _source(name, "", "tip", "tip")
        return Rewind(to=self._tips.get(subagent, ""), source=source, occurred_at=self._time)

    def mark(self, name: str, generation: int, path: PurePath) -> SourceMark:
        return SourceMark(
            source=Source(name=name, generation=generation, end=self._size),
            sha256=self.sha256,
            head=pieces.HEAD,
            path=str(path),
            tail_sha256=_NO_TAIL,
        )

    def _linked(self, derived: Iterable[Derived]) -> Iterator[Derived]:
        """Gives each entry its time, and each message its parent."""
        uses: Counter[str] = Counter()
        prompt = ""
        for it in derived:
            self._time = it.entry.get("occurred_at") or self._time
            entry: Json = it.entry | {"occurred_at": self._time}
            thread = it.child["key"] if it.child else None
            if entry.get("role") == "user" and not (prompt or entry.get("injected")):
                prompt = _start(" ".join(_texts(entry)))
            # Such a title is a copy that would outlive the prompt's redaction.
            if entry.get("generated") and _is_cut_from(entry["text"], prompt):
                continue
            if entry["type"] in _MESSAGES:
                # Two messages with one id would keep correcting each other.
                uses[use := f"{thread} {entry['id']}"] += 1
                entry["id"] += f" {uses[use]}" if uses[use] > 1 else ""
                entry.setdefault("parent_id", self._tips.get(thread, ""))
                self._tips[thread] = entry["id"]
            if entry["type"] == "rewind":
                self._tips[thread] = entry["to"]
            else:
                yield it._replace(entry=entry)

    def _tag(self, cut: Cut) -> str:
        """Names a record in all its versions. Tags are stored in clear, so no text goes in one."""
        identity = self._form.identity(cut.record) if cut.record else None
        return "r" + digest(cut.place if identity is None else [identity])[:16]


class _Quotes:
    """Finds the messages, and the title, whose text a record holds."""

    def __init__(self, derived: list[Derived], records: Container[int]) -> None:
        self._records = records
        self._read_from: dict[int, dict[str, set[str]]] = defaultdict(dict)
        self._by_text: dict[str, set[str]] = defaultdict(set)
        for entry, origins, _ in derived:
            if entry["type"] == "title" and (start := _start(entry["text"])):
                self._by_text[start].add(pieces.tag_of(_number(_subject(entry))))
            elif entry["type"] in _MESSAGES:
                starts, tag = {*map(_start, _texts(entry))} - {""}, _message_tag(entry)
                for start in starts:
                    self._by_text[start].add(tag)
                for origin in origins:
                    self._read_from[id(origin)][tag] = starts

    def messages_in(self, record: Json | None) -> list[str]:
        own = self._read_from.get(id(record), {})
        # Two prompts that both say "yes" do not quote each other.
        quoted = {*map(_start, self._strings(record))}.difference(*own.values())
        return sorted(set(own).union(*(self._by_text.get(start, ()) for start in quoted)))

    def _strings(self, record: Json | None) -> Iterator[str]:
        """Yields a record's strings, and those of any JSON in them, but not other records'."""
        waiting: list[object] = [*(record or {}).values()]
        while waiting:
            value = waiting.pop()
            if isinstance(value, list):
                waiting += value
            elif isinstance(value, dict) and id(value) not in self._records:
                waiting += value.values()
            elif isinstance(value, str):
                yield value
                if value.startswith(('{"', "[{", '["')):
                    with suppress(ValueError):
                        waiting.append(bounded_json.loads(value))


def suffix_for(path: str) -> str:
    return f":{digest(path)}"


def _hints(entry: Json) -> Json:
    return {"counted_as": entry.get("source", {}).get("counted_as", [])}


def _subject(entry: Json) -> str:
    """Names the title or the response that the entry gives a value for, or else is empty."""
    if entry["type"] == "usage" and entry.get("response_id"):
        return f"the usage of {entry['response_id']}"
    return "the title" if entry["type"] == "title" else ""


def _merged(derived: Iterable[Derived]) -> list[Derived]:
    """Leaves one entry for each subject. Two would keep correcting each other."""
    merged: dict[object, Derived] = {}
    for number, it in enumerate(derived):
        subject = _subject(it.entry)
        key = (subject, it.child and it.child["key"]) if subject else number
        if (first := merged.get(key)) and it.entry["type"] == "usage":
            first.entry["usage"] = first.entry["usage"] | it.entry["usage"]
        else:
            merged[key] = it
    return [*merged.values()]


def _texts(message: Json) -> Iterator[str]:
    bodies = (it.get("text") or it.get("arguments") for it in message.get("parts", ()))
    return filter(None, (message.get("preview"), message.get("text"), *bodies))


def _is_cut_from(title: str, prompt: str) -> bool:
    """Whether a title is the prompt, or its start with an ellipsis."""
    start = _start(title).removesuffix("...").removesuffix("…")
    return start == prompt or (start != _start(title) and prompt.startswith(start))


def _start(text: str) -> str:
    return headline(text, _QUOTE_CHARS)


def _message_tag(entry: Json) -> str:
    return pieces.tag_of(_number(entry["id"]))


def _number(name: str) -> int:
    return int(digest(name), 16) % MOST_COUNT


def _comparable(entry: Json) -> Json:
    """The entry as JSON, without its time, which some programs change as they write."""
    parts = [
        part | {"data": hashlib.sha256(part["data"]).hexdigest()} if "data" in part else part
        for part in entry.get("parts", ())
    ]
    said = {name: value for name, value in entry.items() if name != "source"}
    return said | {"parts": parts, "occurred_at": None}


def _source(name: str, record_id: str, place: str, lineage: str) -> Source:
    start, end = _number(place), _number(lineage)
    return Source(
        name=name, generation=pieces.GENERATION, start=start, end=end, record_id=record_id
    )


def _piece(
    name: str, record_id: str, data: bytes, tags: list[str], *, is_unread: bool = False
) -> FrameworkState:
    most = limits.FILTER_VALUES.value
    return FrameworkState(
        namespace=pieces.NAMESPACE,
        tags=tags[:most],
        summary=is_unread or len(tags) > most,
        original=Original(data=data),
        source=_source(name, record_id, record_id, record_id),
    )


def _divided(data: bytes) -> Iterator[bytes]:
    """Divides a large record where its own bytes decide, so that an edit changes few pieces."""
    done = 0
    if len(data) > 2 * _PIECE_BYTES:
        last = 0
        for match in _PIECE_END.finditer(data):
            end = match.end()
            while end - done > _LONGEST_PIECE_BYTES:
                yield data[done : (done := done + _LONGEST_PIECE_BYTES)]
            # The longer a stretch is, the likelier it is to end a piece.
            is_chosen = zlib.crc32(data[last:end]) % _PIECE_BYTES < end - last
            if is_chosen and end - done >= _PIECE_BYTES // 2:
                yield data[done:end]
                done = end
            last = end
    if done < len(data):
        yield data[done:]
