"""Codex CLI's rollout files, with envelopes or in the flat layout from before September 2025.

The conversation is taken from the response items. The display events that duplicate them are kept
as opaque events, since matching the two by text would lose a prompt that was typed twice.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from minutebook.api.options import NewSession
from minutebook.domain.spend.rates import FAST
from minutebook.formats import base as f
from minutebook.formats import openai_responses
from minutebook.formats.base import UUID, Format, Mapped, Record
from minutebook.formats.codex_forks import TURN_STARTS, CopiedHistory, spawned_by
from minutebook.formats.codex_usage import Requests
from minutebook.formats.exported_session import names_of_counted
from minutebook.formats.lines import Json

_ENVELOPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")
_ECHOES = ("message", "text", "last_agent_message", "aggregated_output")


class Codex(Format):
    harness = "codex"

    def __init__(self, session: NewSession, tip: str | None) -> None:
        super().__init__(session, tip)
        self._thread = self._copied_thread = (
            session.get("harness_session_id") or session["key"] or ""
        )
        self._history = CopiedHistory({}, None)
        self._has_header = self._has_output = False
        self._run: Json = {"type": "run_start", "provider": session.get("provider"), "model": ""}
        self._run_is_due = False
        self._requests = Requests()
        self._speed = self._next_speed = ""
        """`FAST` in fast mode. A change of the setting takes effect with the next turn."""
        self._prompt = ""
        """A digest of the latest prompt."""
        self._before_prompts: list[str | None] = []

    @staticmethod
    def recognises(record: Json) -> bool:
        if "type" not in record:
            header = {"id", "timestamp"} <= record.keys() and (
                "instructions" in record or "git" in record
            )
            return header or record.get("record_type") == "state"
        if record["type"] in _ENVELOPES:
            return isinstance(record.get("payload"), dict)
        if record["type"] == "message":
            blocks = f.objects(record.get("content"))
            return any(block.get("type") in ("input_text", "output_text") for block in blocks)
        return record["type"] == "function_call" and "call_id" in record

    @classmethod
    def describe(cls, path: Path, records: Iterator[Json], fallback_id: str) -> NewSession:
        [first] = islice(records, 1)
        meta = f.fields(first.get("payload")) if first.get("type") == "session_meta" else {}
        meta = first if "type" not in first else meta
        in_name = UUID.search(path.name)
        thread = f.name(meta.get("id")) or (in_name[0] if in_name else "")
        parent, git = spawned_by(meta), f.fields(meta.get("git"))
        return f.placed(
            meta.get("cwd"),
            git_remote=git.get("repository_url"),
            git_branch=git.get("branch"),
            forked_from=meta.get("forked_from_id"),
        ) | {
            "key": f"codex:{thread or fallback_id}",
            "parent_key": f"codex:{parent}" if parent and parent != thread else None,
            "harness_session_id": thread,
            "provider": f.identifier(meta.get("model_provider")),
        }

    def identity(self, record: Json) -> object:
        return [record.get("timestamp"), record.get("payload", record)]

    def read(self, record: Record) -> Iterator[Mapped]:
        payload, message_id = f.fields(record.data.get("payload")), f"record {record.id}"
        self._history.note(record.data)
        match record.data.get("type"):
            case "session_meta" if not self._has_header:
                self._history, self._has_header = CopiedHistory(record.data, self.nearby), True
            case "session_meta":
                self._copied_thread = f.name(payload.get("id")) or self._copied_thread
            case "token_usage_record":
                yield from self._usage_record(payload)
            case "turn_context":
                self._speed = self._next_speed
                effort = f.identifier(payload.get("effort"))
                self._run = self._run | {
                    "model": f.name(payload.get("model")),
                    "reasoning_effort": effort,
                }
                yield from self._start_run()
            case "event_msg":
                yield from self._event(payload)
            case "compacted":
                yield from self._compaction(payload, message_id)
            case "response_item":
                yield from self._item(payload, message_id)
            case _ if not payload:
                yield from self._item(record.data, message_id)

    def echoes(self, record: Json) -> list[str]:
        event = f.fields(record.get("payload"))
        return [f.text(event.get(field)) for field in _ECHOES if field in event]

    @property
    def _copying(self) -> bool:
        return self._history.copying

    @property
    def _paid_model(self) -> str:
        return self._run["model"] + self._speed if self._run["model"] else ""

    def _start_run(self) -> Iterator[Mapped]:
        """Yields the pending `run_start`, which waits until the turn's context names the model."""
        if self._run_is_due and not self._copying:
            self._run_is_due = False
            yield Mapped(dict(self._run))

    def _item(self, item: Json, message_id: str) -> Iterator[Mapped]:
        message = openai_responses.message(item, from_codex=True)
        if message is None:
            return
        if message["role"] != "system" and not message.get("injected"):
            yield from self._start_run()
            if message["role"] == "user":
                self._before_prompts.append(self.tip)
                self._prompt = f.digest([part.get("text") for part in message["parts"]])
        if message["role"] == "assistant":
            message["model"], self._has_output = self._run["model"], True
        if self._history.parent and not self._history.is_dated:
            hints = [{"may_be_retimed": True}] * len(names_of_counted(message["parts"]))
            message["source"] = {"counted_as": hints}
        yield self.follow(message | {"inherited": self._copying}, message_id)
        if item.get("name") == "update_plan" and not self._copying:
            yield from map(
                Mapped,
                f.plan(openai_responses.json_object(item.get("arguments")).get("plan"), "step"),
            )

    def _event(self, event: Json) -> Iterator[Mapped]:
        kind = event.get("type")
        if kind in TURN_STARTS:
            self._run_is_due, self._speed = True, self._next_speed
            self._requests.start_turn()
        elif kind == "thread_settings_applied":
            tier = f.fields(event.get("thread_settings")).get("service_tier")
            self._next_speed = FAST * (tier in ("priority", "fast"))
        elif kind == "token_count":
            yield from self._usage(f.fields(event.get("info")))
        elif kind == "thread_rolled_back":
            yield from self._roll_back(f.count(event.get("num_turns")) or 0)
        elif self._copying:
            self._run_is_due &= kind not in _TURN_ENDS
        elif kind in _TURN_ENDS:
            yield from self._start_run()
            outcome = "cancelled" if kind == "turn_aborted" else "completed"
            reason = f.identifier(event.get("reason"))
            yield Mapped({"type": "run_end", "outcome": outcome, "stop_reason": reason})
        elif kind == "thread_name_updated":
            yield Mapped(f.title(event.get("thread_name"), generated=True))
        elif kind == "collab_agent_spawn_end" and (child := f.name(event.get("new_thread_id"))):
            call_id = f.name(event.get("call_id"))
            yield Mapped({"type": "subagent", "call_id": call_id, "child_key": f"codex:{child}"})

    def _roll_back(self, turns: int) -> Iterator[Mapped]:
        kept = max(len(self._before_prompts) - turns, 0)
        withdrawn = self._before_prompts[kept:]
        del self._before_prompts[kept:]
        known = [tip for tip in withdrawn if tip is not None]
        if len(known) < turns:
            self.warnings.append(
                "this rollback undoes turns that are not in this file, so those turns stay active"
            )
        if known:
            self.tip = known[0]
            yield Mapped({"type": "rewind", "to": self.tip})

    def _usage_record(self, record: Json) -> Iterator[Mapped]:
        self._has_output = True
        is_parents = bool(self._history.parent) and record.get("thread_id") == self._history.parent
        for report in self._requests.from_record(record, self._thread):
            about = {"model": self._paid_model, "inherited": self._copying or is_parents}
            yield Mapped(report | about)

    def _usage(self, info: Json) -> Iterator[Mapped]:
        history = self._history
        # A fork that copied nothing still begins by repeating its parent's running total.
        is_opening = history.is_fork and not (self._has_output or self._requests.has_totals)
        thread = self._copied_thread if self._copying else self._thread
        for report, change in self._requests.from_total(info, thread):
            report |= {"model": self._paid_model, "inherited": self._copying or is_opening}
            if not history.is_dated:
                # A copy of this turn may go unnoticed, so give both an id for the server to match.
                threads = filter(None, (self._thread, history.parent))
                report["aliases"] = [f"codex:{it}:{change}:{self._prompt}" for it in threads]
            yield Mapped(report)

    def _compaction(self, payload: Json, message_id: str) -> Iterator[Mapped]:
        """Yields a compaction, and then the messages that replace the earlier history.

        Those messages appear only in the model's context, and not in the transcript.
        """
        replacement = f.objects(payload.get("replacement_history"))
        compaction = {
            "type": "compaction",
            "text": f.text(payload.get("message")),
            "inherited": self._copying,
            "visibility": "transcript" if replacement else "everywhere",
        }
        yield self.follow(compaction, message_id)
        for index, item in enumerate(replacement):
            message = openai_responses.message(item, from_codex=True) or {
                "type": "message",
                "role": "system",
                "parts": [f.opaque_part(item)],
            }
            yield self.follow(message | {"visibility": "context"}, f"{message_id}.{index}")
