"""pi's sessions: a header, then a tree of entries (a plain list, in version 1)."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from minutebook.api.options import NewSession
from minutebook.formats import base as f
from minutebook.formats.base import UUID, Format, Mapped, Record
from minutebook.formats.lines import Json
from minutebook.formats.prompts import user_message

# pi rewrites an old file on opening it: entries get new ids, and one role is renamed.
_REWRITTEN = {"id", "parentId", "version", "firstKeptEntryId", "firstKeptEntryIndex", "role"}
DELEGATES = re.compile(r"agent|task|delegat|spawn|worker", re.IGNORECASE)
_RANDOM_ID = re.compile(r"[0-9a-f]{8}")
SESSION_FOLDER = re.compile(rf"\d{{4}}-[\dT-]+Z_{UUID.pattern}")
"""A folder that is named after a session's file. It holds the sessions of its subagents."""


class Pi(Format):
    harness = "pi"

    def __init__(self, session: NewSession, tip: str | None) -> None:
        super().__init__(session, tip)
        self._start = tip
        self._tips: dict[str, str | None] = {}
        """Maps each pi entry's id to its message, or else to its nearest ancestor's message."""
        self._kept: dict[str | int, str] = {}
        """Maps each entry's id, and also its index, to the first message at or after that entry."""
        self._without_message: list[str | int] = []
        self._index = -1
        self._has_subagent_files = False
        self._origin = session.get("harness_session_id") or ""
        """The id of the session that this one was forked from, or else its own."""
        self._responses: Counter[str] = Counter()

    @staticmethod
    def recognises(record: Json) -> bool:
        if record.get("type") == "session":
            return "id" in record
        return record.get("type") == "message" and "role" in f.fields(record.get("message"))

    @classmethod
    def describe(cls, path: Path, records: Iterator[Json], fallback_id: str) -> NewSession:
        [first] = islice(records, 1)
        header = first if first.get("type") == "session" else {}
        in_name = UUID.search(path.name)
        session_id = f.name(header.get("id")) or (in_name[0] if in_name else "")
        parent = folder.name.rpartition("_")[2] if (folder := parent_folder(path)) else ""
        return f.placed(header.get("cwd"), forked_from=_forked_from(header)) | {
            "key": f"pi:{session_id or fallback_id}",
            "parent_key": f"pi:{parent}" if parent not in ("", session_id) else None,
            "harness_session_id": session_id,
            "provider": f.identifier(header.get("provider")),
        }

    def identity(self, record: Json) -> object:
        return _stable(record) | {"message": _stable(f.fields(record.get("message")))}

    def node_id(self, record: Json) -> str:
        return f.name(record.get("id"))

    def missing_parent(self, record: Json) -> str:
        parent = f.name(record.get("parentId"))
        return "" if parent in self._tips else parent

    def read(self, record: Record) -> Iterator[Mapped]:
        data, message_id = record.data, f"record {record.id}"
        self._index += 1
        if data.get("type") == "session":
            self._origin = [self._origin, *UUID.findall(f.text(_forked_from(data)))][-1]
            return
        entry_id = f.name(data.get("id"))
        yield from self._climb_to(data)
        self._without_message += [entry_id, self._index]
        if message := self._message(data):
            yield self.follow(message, message_id)
            self._kept.update(dict.fromkeys(self._without_message, message_id))
            self._without_message.clear()
            response = f.fields(data.get("message")) or data
            if usage := _usage(response):
                report = {
                    "type": "usage",
                    "usage": usage,
                    "response_id": f"{self._response_id(data)}:{usage.get('output_tokens')}",
                    "former_id": f"pi:{message_id}",
                    "message_id": message_id,
                    "model": f.name(response.get("model")),
                    "inherited": self._sums_subagents(response),
                }
                yield Mapped(report)
        elif data.get("type") == "session_info":
            yield Mapped(f.title(data.get("name"), generated=False))
        self._tips[entry_id] = self.tip

    def _response_id(self, data: Json) -> str:
        """A fork copies entries unchanged, so a copy has the same id and is not counted again."""
        entry_id, time = f.name(data.get("id")), f.instant(data.get("timestamp"))
        is_random = time and _RANDOM_ID.fullmatch(entry_id) and len(set(entry_id)) > 3
        # Any other id is unique only in a session and its forks.
        known = f"pi:{'' if is_random else self._origin}:{entry_id}:{time and time.timestamp()}"
        self._responses[known] += 1
        return f"{known}:{self._responses[known]}"

    def _sums_subagents(self, response: Json) -> bool:
        """Whether a tool's usage repeats what its subagents' own session files report.

        Other usage on a tool's result is reported nowhere else, so it counts.
        """
        if response.get("role") != "toolResult":
            return False
        details = f.fields(response.get("details"))
        runs = f.objects(details.get("results"))
        names_files = any(f.text(run.get("sessionFile")) for run in (details, *runs))
        if not names_files and (runs or not DELEGATES.search(f.name(response.get("toolName")))):
            return False
        session_id = self.session.get("harness_session_id") or ""
        if self.nearby and not self._has_subagent_files and UUID.fullmatch(session_id):
            records = self.nearby(f"*_{session_id}/**/*.jsonl")
            self._has_subagent_files = any(it.get("type") == "session" for it in records)
        return self._has_subagent_files or self.nearby is None

    def _climb_to(self, data: Json) -> Iterator[Mapped]:
        """Moves the tip to the entry's parent. In pi, any entry can switch the active branch."""
        parent, tip = data.get("parentId", ""), self.tip
        if parent is None and self._start is not None:
            self.tip = self._start
        elif f.name(parent) and f.name(parent) in self._tips:
            self.tip = self._tips[f.name(parent)]
        elif parent and self._tips:
            self.warnings.append(f.MISSING_PARENT)
        if self.tip != tip:
            yield Mapped({"type": "rewind", "to": self.tip or ""})

    def _message(self, data: Json) -> Json | None:
        match data.get("type"):
            case "message":
                return _message(f.fields(data.get("message")))
            case "custom_message":
                return user_message(_parts(data.get("content")), injected=True)
            case "branch_summary":
                return user_message(_parts(data.get("summary")), injected=True)
            case "compaction":
                kept = f.name(data.get("firstKeptEntryId")) or f.count(
                    data.get("firstKeptEntryIndex")
                )
                return {
                    "type": "compaction",
                    "text": f.text(data.get("summary")),
                    "keep_from": self._kept.get(kept, "") if kept else "",
                    "tokens_before": f.count(data.get("tokensBefore")),
                }
        return None


def parent_folder(path: Path) -> Path | None:
    """For a subagent's file, the folder above it that is named after its parent's file."""
    return next((it for it in path.parents if SESSION_FOLDER.fullmatch(it.name)), None)


def _forked_from(header: Json) -> object:
    return header.get("parentSession") or header.get("branchedFrom")


def _stable(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name not in _REWRITTEN}


def _message(message: Json) -> Json | None:
    parts = _parts(message.get("content"))
    match message.get("role"):
        case "user":
            return user_message(parts)
        case "assistant":
            error = f.text(message.get("errorMessage"))
            return {
                "type": "message",
                "role": "assistant",
                "parts": [*parts, {"type": "opaque", "kind": "error", "text": error}]
                if error
                else parts,
                "model": f.name(message.get("model")),
                "stop_reason": f.identifier(message.get("stopReason")),
            }
        case "toolResult":
            result = f.result_parts(
                message.get("toolCallId"),
                [part for part in parts if part["type"] != "tool_call"],
                failed=bool(message.get("isError")),
                tool=message.get("toolName"),
            )
            return {"type": "message", "role": "tool", "parts": result}
        case "bashExecution":
            ran = f"$ {f.text(message.get('command'))}\n{f.text(message.get('output'))}"
            visibility = "transcript" if message.get("excludeFromContext") else "everywhere"
            return user_message([f.text_part(ran)], injected=True) | {"visibility": visibility}
        case "custom" | "hookMessage" | "branchSummary" | "compactionSummary":
            return user_message(parts or _parts(message.get("summary")), injected=True)
    return None


def _usage(response: Json) -> Json:
    reported = f.fields(response.get("usage"))
    usage = f.usage(
        reported,
        input_tokens="input",
        output_tokens="output",
        cache_read_tokens="cacheRead",
        cache_write_tokens="cacheWrite",
        reasoning_tokens="reasoning",
    )
    usage |= f.usage(f.fields(reported.get("cost")), cost_usd="total")
    has_tokens = any(amount for name, amount in usage.items() if name != "cost_usd")
    return f.without_unknown_cost(usage, response.get("provider")) if has_tokens else usage


def _parts(content: object) -> list[Json]:
    return (
        [f.text_part(content)] if isinstance(content, str) else [*map(_block, f.objects(content))]
    )


def _block(block: Json) -> Json:
    match block.get("type"):
        case "text":
            return f.text_part(block.get("text"))
        case "thinking":
            return {"type": "reasoning", "text": f.text(block.get("thinking"))}
        case "toolCall":
            return f.call_part(block.get("id"), block.get("name"), block.get("arguments"))
        case "image":
            return f.media_part(block, block.get("mimeType"), block.get("data"))
    return f.opaque_part(block)
