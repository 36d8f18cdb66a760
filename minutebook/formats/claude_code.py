"""Reads Claude Code's transcripts.

Each record names its parent, so a file holds one or more trees of records. Each content block of a
response is on a line of its own.
"""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from minutebook.api.options import NewSession
from minutebook.domain.session.redaction_bars import echo_of_result
from minutebook.formats import base as f
from minutebook.formats.base import UUID, Format, Mapped, Record, stem
from minutebook.formats.claude_code_usage import Response, Responses, model_of
from minutebook.formats.lines import Json
from minutebook.formats.projects import worktree_root
from minutebook.formats.prompts import user_message

_BOOKKEEPING = {
    "summary": "leafUuid",
    "custom-title": "customTitle",
    "ai-title": "aiTitle",
    "last-prompt": "sessionId",
    "queue-operation": "operation",
    "file-history-snapshot": "messageId",
    "permission-mode": "sessionId",
    "tag": "sessionId",
}
_ECHOES = {"queue-operation": "content", "last-prompt": "lastPrompt", "api-request-blob": "message"}
_REMINDER = "<system-reminder>"
_SPAWNING_TOOLS = ("Task", "Agent")
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")


@dataclass(slots=True)
class _Turn:
    """A prompt, or a response together with the results of its tool calls.

    Both a rewind and parallel tool calls make the file's tree branch, but the branches of parallel
    calls stay within one turn. So a record is attached to the *end* of its parent's turn, and only
    a real rewind starts a new branch.
    """

    thread: "_Thread"
    last: str | None
    response: Response | None = None
    has_results: bool = False
    """Whether a tool's result or a queued prompt came after the latest line of the response."""


class _Thread:
    """The file's own conversation, or that of a subagent recorded in the same file."""

    def __init__(self, child: NewSession | None, tip: str | None) -> None:
        self.child = child
        self.start = self.turn = _Turn(self, tip)
        self.boundary: Json | None = None


class ClaudeCode(Format):
    harness = "claude-code"

    def __init__(self, session: NewSession, tip: str | None) -> None:
        super().__init__(session, tip)
        self._main = _Thread(None, tip)
        self._turns: dict[str, _Turn] = {}
        self._messages: set[str] = set()
        self._awaited: set[str] = set()
        """Parents that were missing when a record named them."""
        self._responses = Responses()
        self._spawned: dict[str, list[str]] = {}
        self._summaries: dict[str, str] = {}
        self._titles: dict[str, str] = {}

    @staticmethod
    def recognises(record: Json) -> bool:
        kind = f.text(record.get("type"))
        if kind in ("user", "assistant") and isinstance(record.get("message"), dict):
            return True
        return _BOOKKEEPING.get(kind) in record or {"uuid", "parentUuid"} <= record.keys()

    @classmethod
    def describe(cls, path: Path, records: Iterator[Json], fallback_id: str) -> NewSession:
        first: Json = {}
        worktree: Json = {}
        session_id = ""
        for record in islice(records, f.OPENING_RECORDS):
            session_id = f.name(record.get("sessionId")) or session_id
            worktree = f.fields(record.get("worktreeSession")) or worktree
            if "uuid" in record:
                first = record
                break
        cwd = f.text(first.get("cwd"))
        root = worktree_root(cwd) or worktree.get("originalCwd") or _launch_folder(path, cwd)
        session = f.placed(cwd, root=root, git_branch=first.get("gitBranch"))
        agent = f.name(first.get("agentId")) if first.get("isSidechain") else ""
        if not agent and first.get("isSidechain") and stem(path).startswith("agent-"):
            agent = stem(path).removeprefix("agent-")
        if agent:
            parent = session_key(session_id or fallback_id)
            return session | {
                "key": f"{parent}:agent:{agent}",
                "parent_key": parent,
                "harness_session_id": agent,
            }
        # A resumed file begins with another session's records, so take the session id from the
        # file's name or, if the file was renamed, from its last record.
        if UUID.fullmatch(stem(path)):
            session_id = stem(path)
        else:
            for record in records:
                session_id = f.name(record.get("sessionId")) or session_id
        return session | {
            "key": session_key(session_id or fallback_id),
            "harness_session_id": session_id,
        }

    def identity(self, record: Json) -> object:
        if uuid := record.get("uuid"):
            return [uuid, record.get("message")]
        return record

    def node_id(self, record: Json) -> str:
        return f.name(record.get("uuid"))

    def missing_parent(self, record: Json) -> str:
        parent = f.name(record.get("parentUuid"))
        return "" if parent in self._turns else parent

    def echoes(self, record: Json) -> list[str]:
        is_inline = record.get("isSidechain") and "parent_key" not in self.session
        if (message := _message_of(record)) and not is_inline:
            return _texts(message)  # The file has this message a second time.
        return echoes(record)

    def read(self, record: Record) -> Iterator[Mapped]:
        data = record.data
        uuid, kind = f.name(data.get("uuid")), data.get("type")
        if kind in ("custom-title", "ai-title"):
            yield from self._title(kind, f.text(data.get(_BOOKKEEPING[kind])))
        elif kind in ("user", "assistant", "attachment") or uuid:
            if not (uuid and record.repeated):
                yield from self._tree_record(data, uuid or f"record {record.id}")
        elif kind == "summary":
            self._summaries[f.name(data.get("leafUuid"))] = f.text(data.get("summary"))
            uuid = f.name(data.get("leafUuid"))
        # A summary is the title of the branch that ends at its `leafUuid`. That record is often in
        # another file, and the summary is then not used.
        if uuid in self._turns and uuid in self._summaries and "ai-title" not in self._titles:
            yield from self._title("summary", self._summaries.pop(uuid))

    def _title(self, kind: str, text: str) -> Iterator[Mapped]:
        if self._titles.get(kind) != text:
            self._titles[kind] = text
            yield Mapped(f.title(text, generated=kind != "custom-title"))

    def _tree_record(self, data: Json, uuid: str) -> Iterator[Mapped]:
        if data.get("isSidechain") and "parent_key" not in self.session and self._is_root(data):
            parent = yield from self._inline_subagent(data, uuid)
        else:
            parent = self._parent(data)
        thread, message = parent.thread, _message_of(data)
        if data.get("subtype") == "compact_boundary":
            thread.boundary = f.fields(data.get("compactMetadata"))
        if not message:
            self._turns[uuid] = parent
            if thread.child and data.get("isSidechain"):
                # The subagent's event for the line lets its erasure find the line in the parent.
                name = f.identifier(data.get("type")) or "record"
                yield Mapped({"type": "harness", "name": name}, thread.child)
            return
        entry = _assistant(message) if data["type"] == "assistant" else _user(data, message)
        if data.get("isCompactSummary"):
            entry = self._compaction(thread, entry["parts"])
        elif thread.boundary is not None:
            bare = self._compaction(thread, [])
            yield self._place(bare, f"compaction before {uuid}", parent, None)
            parent = thread.turn
        response = None
        extras: Iterator[Json]
        if data["type"] == "assistant":
            response = self._responses.of(
                data, uuid, parent.response, adjacent=not parent.has_results
            )
        # A prompt that was typed during a turn, and a record that comes after its own child, must
        # not start a branch that would hide what has been read since.
        joins = data["type"] == "attachment" or uuid in self._awaited
        yield self._place(entry, uuid, parent, response, joins=joins)
        if response:
            extras = chain(self._after_response(message), response.reports(message, uuid))
        else:
            extras = self._after_results(data, entry)
        yield from (Mapped(extra, thread.child) for extra in extras)

    def _is_root(self, data: Json) -> bool:
        parent = self._turns.get(f.name(data.get("parentUuid") or data.get("logicalParentUuid")))
        return parent is None or parent.thread is self._main

    def _parent(self, data: Json) -> _Turn:
        parent_uuid = f.name(data.get("parentUuid") or data.get("logicalParentUuid"))
        if parent := self._turns.get(parent_uuid):
            return parent
        is_boundary = data.get("subtype") == "compact_boundary"
        if parent_uuid and not is_boundary:
            self._awaited.add(parent_uuid)
            if self._messages:
                self.warnings.append(f.MISSING_PARENT)
        # A prompt with no parent restarts the conversation. Records of hooks and notices also have
        # no parent, but they continue the current turn.
        restarts = data.get("parentUuid", "") is None and data.get("type") == "user"
        injected = data.get("isMeta") or data.get("isCompactSummary")
        return self._main.start if restarts and not injected else self._main.turn

    def _place(
        self,
        entry: Json,
        uuid: str,
        parent: _Turn,
        response: Response | None,
        *,
        joins: bool = False,
    ) -> Mapped:
        thread = parent.thread
        goes_on = response is not None and response is thread.turn.response
        same_turn = joins or goes_on or entry.get("role") == "tool"
        if same_turn and thread.turn is not thread.start:
            entry.update(id=uuid, parent_id=thread.turn.last)
            thread.turn.last, thread.turn.response = uuid, response or thread.turn.response
        else:
            entry.update(id=uuid, parent_id=parent.last)
            thread.turn = _Turn(thread, uuid, response)
        thread.turn.has_results = response is None
        self._turns[uuid] = thread.turn
        self._messages.add(uuid)
        self.tip = self._main.turn.last
        return Mapped(entry, thread.child)

    def _compaction(self, thread: _Thread, parts: list[Json]) -> Json:
        metadata, thread.boundary = thread.boundary or {}, None
        preserved = f.fields(metadata.get("preservedMessages")).get("uuids")
        heads = [f.fields(metadata.get("preservedSegment")).get("headUuid")]
        heads += preserved if isinstance(preserved, list) else []
        return {
            "type": "compaction",
            "parts": parts,
            "keep_from": next((head for head in map(f.name, heads) if head in self._messages), ""),
            "trigger": f.identifier(metadata.get("trigger")),
            "tokens_before": f.count(metadata.get("preTokens")),
        }

    def _after_response(self, message: Json) -> Iterator[Json]:
        for block in f.objects(message.get("content")):
            arguments = f.fields(block.get("input"))
            if block.get("name") == "TodoWrite":
                yield from f.plan(arguments.get("todos"), "content")
            elif block.get("name") in _SPAWNING_TOOLS:
                calls = self._spawned.setdefault(f.text(arguments.get("prompt")), [])
                calls.append(f.name(block.get("id")))

    def _after_results(self, data: Json, entry: Json) -> Iterator[Json]:
        agent = f.name(f.fields(data.get("toolUseResult")).get("agentId"))
        calls = [part["call_id"] for part in entry["parts"] if part["type"] == "tool_result"]
        if agent and calls:
            root = session_key(f.name(data.get("sessionId")))
            yield {"type": "subagent", "call_id": calls[0], "child_key": f"{root}:agent:{agent}"}

    def _inline_subagent(self, data: Json, uuid: str) -> Generator[Mapped, None, _Turn]:
        parts = _parts(f.fields(data.get("message")).get("content"))
        calls = self._spawned.get(parts[0].get("text", "") if parts else "")
        key, call_id = f"{self.session['key']}:sidechain:{uuid}", calls.pop(0) if calls else ""
        child: NewSession = {
            **self.session,
            "key": key,
            "parent_key": self.session["key"],
            "spawn_call_id": call_id,
            "occurred_at": f.instant(data.get("timestamp")) or self.session.get("occurred_at"),
        }
        yield Mapped({"type": "subagent", "call_id": call_id, "child_key": key})
        return _Thread(child, "").start


def echoes(record: Json) -> list[str]:
    return _texts(record.get(_ECHOES.get(f.text(record.get("type")), "")))


def _texts(quoted: object) -> list[str]:
    """Claude Code appends reminders to what it sends, so a short copy differs from its message."""
    parts = _parts(f.fields(quoted).get("content", quoted))
    texts = [part.get("text") or part.get("arguments", "") for part in parts]
    before = [text.partition(_REMINDER)[0] for text in texts if text.find(_REMINDER) > 0]
    results = (part["call_id"] for part in parts if part["type"] == "tool_result")
    return [*texts, *before, *map(echo_of_result, results)]


def session_key(session_id: str) -> str:
    return f"claude-code:{session_id}"


def spawning_call(meta: object) -> str:
    """The id of the tool call that started a subagent, from the JSON in its `.meta.json` file."""
    return f.name(f.fields(meta).get("toolUseId"))


def _launch_folder(path: Path, cwd: str) -> str:
    """The folder at or above `cwd` that Claude Code named the transcript's own folder after."""
    encoded = re.sub(r"[^A-Za-z0-9]", "-", cwd)
    for name in path.parts:
        if encoded.startswith(name) and cwd[len(name) : len(name) + 1] in ("/", "\\"):
            return cwd[: len(name)]
    return ""


def _message_of(record: Json) -> Json:
    """The record's message. What a person types during a turn is recorded as an attachment."""
    if record.get("type") in ("user", "assistant"):
        return f.fields(record.get("message"))
    attachment = f.fields(record.get("attachment")) if record.get("type") == "attachment" else {}
    is_queued = attachment.get("type") == "queued_command" and attachment.get("prompt")
    return {"content": attachment["prompt"]} if is_queued else {}


def _assistant(message: Json) -> Json:
    parts = _parts(message.get("content"))
    # The result of a tool that the provider runs, such as the advisor, is part of the response.
    is_result = bool(parts) and all(part["type"] == "tool_result" for part in parts)
    return {
        "type": "message",
        "role": "tool" if is_result else "assistant",
        "parts": parts,
        "model": model_of(message),
        "stop_reason": f.identifier(message.get("stop_reason")),
        "injected": message.get("model") == "<synthetic>",
    }


def _user(data: Json, message: Json) -> Json:
    parts = _parts(message.get("content"))
    if any(part["type"] == "tool_result" for part in parts):
        return {"type": "message", "role": "tool", "parts": parts}
    about = data | f.fields(data.get("attachment"))
    author = f.fields(about.get("origin")).get("kind")
    is_prompt = about.get("commandMode", "prompt") == "prompt" and author in (None, "human")
    # A subagent's task is written by a model, which likes tags of its own.
    any_tag = author is None and not data.get("isSidechain")
    return user_message(parts, injected=bool(about.get("isMeta")) or not is_prompt, any_tag=any_tag)


def _parts(content: object) -> list[Json]:
    if isinstance(content, str):
        return [f.text_part(content)]
    return [part for block in f.objects(content) for part in _block(block)]


def _block(block: Json) -> list[Json]:
    match block.get("type"):
        case "text":
            return [f.text_part(block.get("text"))]
        case "thinking":
            return [{"type": "reasoning", "text": f.text(block.get("thinking"))}]
        case kind if kind in _CALLS:
            return [f.call_part(block.get("id"), block.get("name"), block.get("input"))]
        case "tool_result" | "mcp_tool_result":
            inner = [part for part in _parts(block.get("content")) if part["type"] != "tool_call"]
            return f.result_parts(
                block.get("tool_use_id"), inner, failed=bool(block.get("is_error"))
            )
        case str(kind) if kind.endswith("_tool_result"):
            return _hosted_result(block)
        case "image" | "document" if f.fields(block.get("source")).get("type") == "base64":
            source = block["source"]
            return [f.media_part(block, source.get("media_type"), source.get("data"))]
    return [f.opaque_part(block)]


def _hosted_result(block: Json) -> list[Json]:
    content = block.get("content")
    said = f.text(f.fields(content).get("text")) or f.json_text(content or "")
    failed = f.text(f.fields(content).get("type")).endswith("_error")
    return f.result_parts(block.get("tool_use_id"), [f.text_part(said)], failed=failed)
