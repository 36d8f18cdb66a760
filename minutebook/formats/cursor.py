"""Cursor's conversations: agent transcripts, the editor's composers and the CLI's chats.

Cursor keeps one conversation both as a transcript and in a database, and the two share no ids of
messages. So a message's id is its position in its turn, and the database's fuller version of a
message corrects the transcript's.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from pathlib import PurePath

from minutebook.api.options import NewSession
from minutebook.domain import limits
from minutebook.domain.values import headline
from minutebook.formats import base as f
from minutebook.formats import cursor_tables as tables
from minutebook.formats import derived as d
from minutebook.formats.documents import Conversation, DatabaseFormat, Derived, Query
from minutebook.formats.lines import Json

_USER_BUBBLE = 1
_ENDED = ("completed", "error", "cancelled")
_CONTEXT = re.compile(r"\s*<(user_info|rules|git_status|project_layout|system_reminder)\b")
_CHAT = "chat"


class Cursor(DatabaseFormat):
    harness = "cursor"
    record_paths = ("bubbles.*", "data.conversation.*", "blobs.*", "content_blobs")

    @staticmethod
    def recognises(document: Json) -> bool:
        if document.keys() == {"role", "message"}:
            return "content" in f.fields(document["message"])
        if "blobs" in document:
            return "meta" in document and "workspace" in document
        return "bubbles" in document and "composerId" in f.fields(document.get("data"))

    @staticmethod
    def identity(record: Json) -> object:
        return record.get("bubbleId") or record.get("blobId")

    @staticmethod
    def recognises_tables(tables: Set[str]) -> bool:
        return "cursorDiskKV" in tables or {"meta", "blobs"} <= tables

    @classmethod
    def conversations(cls, query: Query) -> dict[str, object]:
        if _is_the_editors(query):
            return tables.composers(query)
        meta = tables.chat_meta(query)
        stamp = f.digest([meta, query("SELECT count(*) FROM blobs")])
        return {f.name(meta.get("agentId")) or _CHAT: stamp} if meta else {}

    @classmethod
    def document(cls, query: Query, conversation_id: str) -> Json | None:
        return (
            tables.composer(query, conversation_id)
            if _is_the_editors(query)
            else tables.chat(query)
        )

    @classmethod
    def split(cls, documents: list[Json]) -> dict[str, list[Json]]:
        dumps = (it for it in documents if "bubbles" in it)
        return {f.name(f.fields(it.get("data")).get("composerId")): [it] for it in dumps}

    @classmethod
    def read(cls, path: PurePath, documents: list[Json]) -> Conversation:
        first = next((it for it in documents if cls.recognises(it)), {})
        if "bubbles" in first:
            # If the file has several dumps of the conversation, the last is the latest.
            return _composer([it for it in documents if "bubbles" in it][-1])
        if "blobs" in first:
            return _chat(path, first)
        own_id = f.stem(path) if f.UUID.fullmatch(f.stem(path)) else ""
        parent = path.parent.parent.name if path.parent.name == "subagents" else ""
        turns = _Turns(own_id or f.digest([f.stem(path), first]))
        entries = (
            derived
            for line in documents
            for derived in turns.read(line.get("role"), f.fields(line.get("message")), line)
        )
        session = _session(turns.name, parent) | {"harness_session_id": own_id}
        return Conversation(session, _with_unreported(session, entries), is_provisional=True)


def _is_the_editors(query: Query) -> bool:
    return bool(query("SELECT name FROM sqlite_schema WHERE name = 'cursorDiskKV'"))


def _session(own_id: str, parent: object) -> NewSession:
    return {
        "key": f"cursor:{own_id}",
        "parent_key": f"cursor:{f.name(parent)}" if f.name(parent) else None,
        "harness_session_id": own_id,
    }


class _Turns:
    """Makes a message of each prompt, text, tool call and result, and names it by its position."""

    def __init__(self, name: str, model: str = "") -> None:
        self.name = name
        self.model = model
        self._turn = 0
        self._counts: Counter[str] = Counter()

    def read(self, role: object, message: Json, record: Json) -> Iterator[Derived]:
        """Maps a message of a transcript or of the CLI's store."""
        content = message.get("content")
        blocks = [f.text_part(content)] if isinstance(content, str) else f.objects(content)
        text = "\n".join(f.text(it.get("text")) for it in blocks if it.get("type") == "text")
        if tables.is_summary(message):
            summary = {"type": "compaction", "id": self._next("summary"), "parts": d.said(text)}
            yield Derived(summary, [record])
        elif role == "user":
            yield self.prompt(text, [record])
        elif role == "system":
            yield d.message(self._next("system"), "system", d.said(text), [record], injected=True)
        else:
            for block in blocks:
                yield from self._block(block, [record])

    def prompt(self, text: str, records: list[Json]) -> Derived:
        _, opened, rest = text.partition("<user_query>")
        if not opened and _CONTEXT.match(text):
            return d.message(self._next("context"), "user", d.said(text), records, injected=True)
        self._turn += 1
        self._counts.clear()
        more = {}
        if opened:
            typed = (rest.rpartition("</user_query>")[0] or rest).strip()
            if text.strip().startswith(opened) and text.strip().endswith("</user_query>"):
                text = typed
            else:
                more["preview"] = headline(typed, limits.PREVIEW_CHARS.value)
        return d.message(f"prompt-{self._turn}", "user", d.said(text), records, **more)

    def said(self, text: object, kind: str, records: list[Json]) -> Iterator[Derived]:
        if parts := d.said(text, kind):
            yield d.message(self._next(kind), "assistant", parts, records, model=self.model)

    def call(
        self, call_id: object, tool: object, arguments: object, records: list[Json]
    ) -> Derived:
        id_ = self._next("call")
        part = f.call_part(f.name(call_id) or f"{self.name}:{id_}", tool, arguments)
        return d.message(id_, "assistant", [part], records, model=self.model)

    def _block(self, block: Json, records: list[Json]) -> Iterator[Derived]:
        call_id = block.get("toolCallId") or block.get("tool_use_id") or block.get("id")
        match block.get("type"):
            case "text":  # A transcript has this word in place of the model's reasoning.
                yield from self.said(
                    f.text(block.get("text")).removesuffix("[REDACTED]").rstrip(), "text", records
                )
            case "reasoning" | "thinking":
                yield from self.said(
                    block.get("text") or block.get("thinking"), "reasoning", records
                )
            case "tool_use" | "tool-call":
                tool = block.get("name") or block.get("toolName")
                yield self.call(call_id, tool, block.get("input", block.get("args")), records)
            case "tool_result" | "tool-result":
                said = [f.text_part(f.json_text(block.get("result", block.get("content", ""))))]
                failed = bool(block.get("isError") or block.get("is_error"))
                parts = f.result_parts(call_id, said, failed=failed, tool=block.get("toolName"))
                yield d.message(self._next("result"), "tool", parts, records)

    def _next(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}-{self._turn}-{self._counts[kind]}"


def _chat(path: PurePath, chat: Json) -> Conversation:
    meta = f.fields(chat.get("meta"))
    own_id = f.name(meta.get("agentId")) or f.name(path.parent.name)
    turns = _Turns(own_id, _model(meta.get("lastUsedModel")))
    session = f.placed(d.folder_of(chat.get("workspace"))) | {
        **_session(own_id, f.fields(meta.get("subagentInfo")).get("parentAgentId")),
        "model": turns.model,
        "occurred_at": f.instant(meta.get("createdAt")),
    }
    turns.model = ""  # The store names only the last model, which need not have written the rest.
    blobs = f.objects(chat.get("blobs"))
    entries = [derived for it in blobs for derived in turns.read(it.get("role"), it, it)]
    title = meta.get("name") if meta.get("name") != "New Agent" else ""
    return Conversation(session, [*_with_unreported(session, entries), *d.titled(title)])


def _composer(dump: Json) -> Conversation:
    data = f.fields(dump.get("head")) | f.fields(dump.get("data"))
    own_id = f.name(data.get("composerId"))
    workspace = f.fields(data.get("workspaceIdentifier")).get("uri")
    stored = dump["bubbles"]
    bubbles = f.objects([*stored.values()] if isinstance(stored, dict) else stored)
    uris = (
        it["workspaceUris"][0]
        for it in bubbles
        if isinstance(it.get("workspaceUris"), list) and it["workspaceUris"]
    )
    session = f.placed(d.folder_of(workspace or next(uris, ""))) | {
        **_session(own_id, f.fields(data.get("subagentInfo")).get("parentComposerId")),
        "model": _model(f.fields(data.get("modelConfig")).get("modelName")),
        "occurred_at": f.instant(data.get("createdAt")),
    }
    damaged = [
        f"the row {f.name(it.get('bubbleId'))} is not JSON" for it in bubbles if "damaged" in it
    ]
    # The headers give the order, and leave out the bubbles of a branch that was edited away.
    by_id = {f.text(it.get("bubbleId")): it for it in bubbles}
    ids = [f.text(it.get("bubbleId")) for it in f.objects(data.get("fullConversationHeadersOnly"))]
    listed = [by_id[it] for it in dict.fromkeys(ids) if it in by_id]
    ordered = listed or f.objects(data.get("conversation")) or bubbles
    files = f.objects([dump.get("content_blobs")])
    entries = _bubbles(
        _Turns(own_id), ordered, files, is_writing=data.get("status") == "generating"
    )
    entries = _with_unreported(session, entries)
    return Conversation(session, [*entries, *d.titled(data.get("name"))], damaged)


def _bubbles(
    turns: _Turns, bubbles: list[Json], files: list[Json], *, is_writing: bool
) -> Iterator[Derived]:
    for bubble in bubbles:
        turns.model = _model(f.fields(bubble.get("modelInfo")).get("modelName")) or turns.model
        text, thought = f.text(bubble.get("text")), f.fields(bubble.get("thinking")).get("text")
        if is_writing and bubble is bubbles[-1]:
            text, thought = (
                text if bubble.get("type") == _USER_BUBBLE else d.so_far(text),
                d.so_far(thought),
            )
        if bubble.get("type") == _USER_BUBBLE:
            mapped = [turns.prompt(text, [bubble])]
        else:
            mapped = [
                *turns.said(thought, "reasoning", [bubble]),
                *turns.said(text, "text", [bubble]),
            ]
            mapped += _tool(turns, f.fields(bubble.get("toolFormerData")), bubble, files)
        for derived in mapped:
            derived.entry["occurred_at"] = f.instant(bubble.get("createdAt"))
            yield derived


def _tool(turns: _Turns, tool: Json, bubble: Json, files: list[Json]) -> Iterator[Derived]:
    if not (tool.get("name") or tool.get("toolCallId")):
        return
    # A dump has the text that an edit wrote a second time, among its files.
    records = [bubble, *files] if "ContentId" in f.text(tool.get("result")) else [bubble]
    arguments = tool.get("rawArgs") or tool.get("params")
    yield (call := turns.call(tool.get("toolCallId"), tool.get("name"), arguments, records))
    call_id, more = call.entry["parts"][0]["call_id"], f.fields(tool.get("additionalData"))
    if child := f.name(more.get("subagentComposerId")):
        yield Derived({"type": "subagent", "call_id": call_id, "child_key": f"cursor:{child}"})
    if tool.get("status") in _ENDED or tool.get("result"):
        failed = tool.get("status") in _ENDED[1:] or more.get("status") == "error"
        said = [f.text_part(f.json_text(tool.get("result") or tool.get("error") or ""))]
        parts = f.result_parts(call_id, said, failed=failed, tool=tool.get("name"))
        yield d.message(call.entry["id"].replace("call", "result"), "tool", parts, records)


def _model(name: object) -> str:
    """`default` means that Cursor chose the model, and does not say which."""
    return "" if name == "default" else f.name(name)


def _with_unreported(session: NewSession, entries: Iterable[Derived]) -> Iterator[Derived]:
    """Cursor records no usage. Each prompt that it answered took at least one response."""
    answered, is_asked = 0, False
    for derived in entries:
        role = derived.entry.get("role")
        answered += is_asked and role == "assistant"
        is_asked = role == "user" or (is_asked and role != "assistant")
        yield derived
    if answered:
        yield from d.unreported(answered, session.get("key") or "")
