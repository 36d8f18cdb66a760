"""opencode's sessions, in the shape of its export: `{info, messages: [{info, parts}]}`.

The rows of its database, and the files of its older `storage` folder, are given that shape too.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from pathlib import PurePath

from minutebook.domain import limits
from minutebook.domain.values import headline
from minutebook.formats import base as f
from minutebook.formats import derived as d
from minutebook.formats.documents import Conversation, DatabaseFormat, Derived, Query
from minutebook.formats.lines import Json
from minutebook.formats.prompts import user_message

_PLACEHOLDER_TITLE = re.compile(r"(New|Child) session - \d{4}-.*")
_DATA_URL = re.compile(r"data:[^,]*;base64,")
_MESSAGE_ID = re.compile(r"msg_([0-9a-f]{12})")
_FORK_MILLIS = 60_000
_SESSION_COLUMNS = {
    "id": "id",
    "slug": "slug",
    "project_id": "projectID",
    "parent_id": "parentID",
    "directory": "directory",
    "title": "title",
    "version": "version",
}
_STAMPS = """
    SELECT session_id, count(*) AS rows, total(time_updated) AS times,
           total(octet_length(data)) AS bytes
    FROM {} GROUP BY session_id
"""


class Opencode(DatabaseFormat):
    harness = "opencode"
    record_paths = ("info", "messages.*.info", "messages.*.parts.*")

    @staticmethod
    def recognises(document: Json) -> bool:
        info = f.fields(document.get("info")) if "messages" in document else document
        return f.text(info.get("id")).startswith("ses") and "created" in f.fields(info.get("time"))

    @classmethod
    def join(cls, document: Json, others: list[Json]) -> Json | None:
        if "messages" in document:
            return None
        messages = [it for it in others if "role" in it]
        return _export(document, messages, [it for it in others if "role" not in it])

    @staticmethod
    def recognises_tables(tables: Set[str]) -> bool:
        return {"session", "message", "part"} <= tables

    @classmethod
    def conversations(cls, query: Query) -> dict[str, object]:
        sessions = query("SELECT * FROM session ORDER BY time_created, id")
        stamps: dict[str, list[Json]] = {f.text(row["id"]): [_info(row)] for row in sessions}
        for table in ("message", "part"):
            for row in query(_STAMPS.format(table)):
                stamps.get(row["session_id"], []).append(row)
        return {id_: f.digest(stamp) for id_, stamp in stamps.items() if stamp[1:]}

    @classmethod
    def document(cls, query: Query, conversation_id: str) -> Json | None:
        def rows(table: str, columns: str) -> list[Json]:
            sql = f"SELECT {columns}, CAST(data AS BLOB) AS data FROM {table} WHERE session_id = ?"
            return [_row(row, conversation_id) for row in query(sql, conversation_id)]

        found = query("SELECT * FROM session WHERE id = ?", conversation_id)
        messages, parts = rows("message", "id"), rows("part", "id, message_id AS messageID")
        return _export(_info(found[0]), messages, parts) if found else None

    @classmethod
    def read(cls, path: PurePath, documents: list[Json]) -> Conversation:
        # If the file has several exports of the session, the last is the latest.
        document = next(filter(cls.recognises, reversed(documents)), {})
        info = f.fields(document.get("info")) or document
        own_id, parent = f.name(info.get("id")), f.name(info.get("parentID"))
        messages = f.objects(document.get("messages"))
        folders = (f.fields(f.fields(it.get("info")).get("path")).get("cwd") for it in messages)
        session = f.placed(info.get("directory") or next(filter(None, folders), "")) | {
            "key": f"opencode:{own_id}",
            "parent_key": f"opencode:{parent}" if parent else None,
            "harness_session_id": own_id,
            "occurred_at": f.instant(_created(info) or None),
        }
        rows = (
            row
            for it in messages
            for row in f.objects([it.get("info")]) + f.objects(it.get("parts"))
        )
        damaged = [f"the row {f.name(it.get('id'))} is not JSON" for it in rows if "damaged" in it]
        return Conversation(session, _entries(info, messages), damaged)

    @classmethod
    def split(cls, documents: list[Json]) -> dict[str, list[Json]]:
        """Several exports may have been written to one file."""
        exports = (it for it in documents if cls.recognises(it))
        return {f.name(f.fields(it.get("info")).get("id")): [it] for it in exports}


def _info(row: Json) -> Json:
    info = {ours: d.column_text(row.get(column)) for column, ours in _SESSION_COLUMNS.items()}
    time = {name: f.count(row.get(f"time_{name}")) for name in ("created", "updated")}
    more = {"revert": d.embedded(row.get("revert")), "time": time}
    return {name: value for name, value in {**info, **more}.items() if value}


def _row(row: Json, session_id: str) -> Json:
    data = row.pop("data")
    ids = {name: d.column_text(value) for name, value in row.items()} | {"sessionID": session_id}
    return (d.embedded(data) or {"damaged": d.column_text(data)}) | ids


def _export(info: Json, messages: list[Json], parts: list[Json]) -> Json:
    parts_of = defaultdict(list)
    for part in sorted(parts, key=lambda it: f.text(it.get("id"))):
        parts_of[f.text(part.get("messageID"))].append(part)
    # Ids begin with the time too, but that part of them wraps around every two years.
    ordered = sorted(messages, key=lambda it: (_created(it), f.text(it.get("id"))))
    whole = [{"info": it, "parts": parts_of[f.text(it.get("id"))]} for it in ordered]
    return {"info": info, "messages": whole}


def _created(info: Json) -> int:
    return f.count(f.fields(info.get("time")).get("created")) or 0


def _entries(session: Json, messages: list[Json]) -> Iterator[Derived]:
    reverted = f.fields(session.get("revert")).get("messageID")
    tip, kept = "", None
    for number, message in enumerate(messages):
        info, parts = f.fields(message.get("info")), f.objects(message.get("parts"))
        id_ = f.name(info.get("id")) or f"{f.name(session.get('id'))} {number}"
        kept = tip if id_ == reverted else kept
        if info.get("role") == "assistant":
            has_ended = message is not messages[-1] or "completed" in f.fields(info.get("time"))
            mapped = _response(id_, info, parts, has_ended=has_ended)
        else:
            mapped = _prompt(id_, info, parts)
        for derived in mapped:
            entry = derived.entry
            tip = entry.get("id", tip)
            entry.setdefault("occurred_at", f.instant(_created(info) or None))
            if entry["type"] in ("message", "compaction", "usage") and _is_copy(info, session):
                entry["inherited"] = True
            yield derived
    if kept is not None:
        yield d.rewind(kept)
    if not _PLACEHOLDER_TITLE.fullmatch(f.text(session.get("title"))):
        yield from d.titled(session.get("title"))


def _is_copy(message: Json, session: Json) -> bool:
    """A fork copies messages with their old times, but with ids made at the time of the fork."""
    stamp, forked = _MESSAGE_ID.match(f.text(message.get("id"))), _created(session)
    if not stamp or not 0 < _created(message) < forked:
        return False
    return ((int(stamp[1], 16) >> 12) - forked) % 2**36 < _FORK_MILLIS


def _prompt(id_: str, info: Json, rows: list[Json]) -> Iterator[Derived]:
    if parts := [part for row in rows for part in _parts(row, has_ended=True)]:
        added = [row for row in rows if row.get("synthetic") or row.get("type") == "compaction"]
        entry = user_message(parts, injected=len(added) == len(rows))
        typed = [f.text(row.get("text")) for row in rows if not row.get("synthetic")]
        if added and not entry["injected"]:
            entry["preview"] = headline(" ".join(typed), limits.PREVIEW_CHARS.value)
        yield Derived(entry | {"id": id_}, [info, *rows])


def _response(id_: str, info: Json, rows: list[Json], *, has_ended: bool) -> Iterator[Derived]:
    """Older releases kept every step of a turn in one message, with the last step's tokens."""
    steps: list[list[Json]] = [[]]
    for row in rows:
        if row.get("type") == "step-start" and steps[-1]:
            steps.append([])
        steps[-1].append(row)
    model = f.name(info.get("modelID"))
    for number, step in enumerate(steps):
        step_id, is_last = f"{id_}:{number}" if number else id_, step is steps[-1]
        parts = [part for row in step for part in _parts(row, has_ended=has_ended)]
        if is_last and (error := f.fields(info.get("error"))):
            said = f.text(f.fields(error.get("data")).get("message") or error.get("name"))
            parts.append({"type": "opaque", "kind": "error", "text": said})
        finish = next((row for row in step if row.get("type") == "step-finish"), {})
        if info.get("summary") is True and not info.get("error"):
            if has_ended:
                yield Derived({"type": "compaction", "id": step_id, "parts": parts}, step)
        elif parts:
            reason = f.identifier(finish.get("reason") or (is_last and info.get("finish")))
            records = [info, *step] if info.get("error") else step
            yield d.message(step_id, "assistant", parts, records, model=model, stop_reason=reason)
        has_only_total = is_last and not any("tokens" in row for row in rows)
        usage = (_usage(info) if len(steps) == 1 or has_only_total else {}) or _usage(finish)
        usage = f.without_unknown_cost(usage, info.get("providerID"))
        yield from d.spent(usage, f"opencode:{step_id}", model, message_id=step_id)
        yield from _after_calls(step_id, [row for row in step if row.get("type") == "tool"])


def _after_calls(step_id: str, calls: list[Json]) -> Iterator[Derived]:
    results = []
    for call in calls:
        state, call_id = f.fields(call.get("state")), f.name(call.get("callID"))
        metadata = f.fields(state.get("metadata"))
        if call.get("tool") == "todowrite" and (todos := f.fields(state.get("input")).get("todos")):
            yield from map(Derived, f.plan(todos, "content"))
        if call.get("tool") == "task" and (child := f.name(metadata.get("sessionId"))):
            yield Derived(
                {"type": "subagent", "call_id": call_id, "child_key": f"opencode:{child}"}
            )
        if state.get("status") in ("completed", "error"):
            said = [f.text_part(state.get("output") or state.get("error"))]
            said += map(_file, f.objects(state.get("attachments")))
            failed = state["status"] == "error" or bool(metadata.get("exit"))
            results += f.result_parts(call_id, said, failed=failed, tool=call.get("tool"))
    if results:
        yield d.message(f"{step_id}:results", "tool", results, calls)


def _usage(reported: Json) -> Json:
    tokens = f.fields(reported.get("tokens"))
    cache = f.fields(tokens.get("cache"))
    usage = f.usage(tokens, input_tokens="input", output_tokens="output")
    usage |= f.usage(cache, cache_read_tokens="read", cache_write_tokens="write")
    if not any(usage.values()):
        return {}  # A message has zeros until its response ends, and keeps them if that fails.
    if (reasoning := f.count(tokens.get("reasoning"))) is not None:
        # Some releases counted reasoning in the output already, which their total shows.
        if sum(usage.values()) != f.count(tokens.get("total")):
            usage["output_tokens"] = usage.get("output_tokens", 0) + reasoning
        usage["reasoning_tokens"] = reasoning
    return usage | f.usage(reported, cost_usd="cost")


def _parts(row: Json, *, has_ended: bool) -> list[Json]:
    match row.get("type"):
        case "text" | "reasoning":
            is_whole = has_ended or "end" in f.fields(row.get("time"))
            return d.said(row.get("text") if is_whole else d.so_far(row.get("text")), row["type"])
        case "tool" if has_ended or f.fields(row.get("state")).get("status") != "pending":
            arguments = f.fields(row.get("state")).get("input")
            return [f.call_part(row.get("callID"), row.get("tool"), arguments)]
        case "file":
            return [_file(row)]
        case "subtask":
            return d.said(row.get("prompt"))
    return []


def _file(row: Json) -> Json:
    url = f.text(row.get("url"))
    if opening := _DATA_URL.match(url):
        return f.media_part(row, row.get("mime"), url[opening.end() :])
    return {"type": "media", "media_type": f.name(row.get("mime")), "uri": f.name(url)}
