"""Turns one ACP session's frames into entries. Frames with no matching entry are stored raw."""

import re
import secrets
import time
from collections.abc import Callable
from itertools import groupby

from minutebook.domain import entries as n
from minutebook.domain import limits
from minutebook.domain.messages import OpaquePart, Original, Part, PlanStep, TextPart, text_of
from minutebook.domain.session.event_batch import OUTCOME_UNKNOWN
from minutebook.domain.values import headline
from minutebook.runner.acp import frames
from minutebook.runner.acp.agent_options import MODE, MODEL, Options
from minutebook.runner.acp.frames import Frame, Json, fields, name, objects, text
from minutebook.runner.recording.tool_calls import Call
from minutebook.runner.recording.usage import ReportedUsage

DENIED = "The call was not allowed."
_HOLD_SECONDS, _HOLD_FOR_ARGUMENTS_SECONDS = 2, 60
_ENDED_CALLS = 4096
_MODE_NOTICE = re.compile(r"\[MODE_UPDATE\] \w+")
_CHUNK_FIELDS = {"sessionUpdate", "content", "messageId"}
_PLAN_CHARS = 20_000


class Transcriber:
    def __init__(self, options: Options | None = None) -> None:
        self.options = options or Options()
        self.usage_tracker = ReportedUsage()
        self._entries: list[n.Entry] = []
        self._chunks: list[tuple[bool, str, bytes]] = []
        self._output = self._agent_message_id = ""
        self._output_bytes = 0
        self._calls: dict[str, Call] = {}
        self._ended_calls: dict[str, None] = {}
        self._summary: list[Part] = []

    def hear(self, frame: Frame) -> None:
        update = frame.update
        if not UPDATES.get(text(update.get("sessionUpdate")), _store_raw)(self, update, frame):
            self.keep(frame)

    def keep(self, frame: Frame) -> None:
        kind = name(frame.update.get("sessionUpdate")) or frame.method
        said = OpaquePart(kind="acp", text=frame.raw.decode(errors="replace").strip())
        self.add(n.HarnessEvent(name=kind, parts=[said]))

    def add(self, entry: n.Entry) -> None:
        """Queue an entry. A message, compaction or run start first ends any streamed output."""
        if isinstance(entry, n.NewMessage | n.Compaction | n.RunStart):
            self.end_output()
        self._coalesce()
        self._entries.append(entry)

    def take(self) -> list[n.Entry]:
        self._record_calls(_has_waited)
        self._coalesce()
        taken, self._entries = self._entries, []
        return taken

    def asked_about(self, frame: Frame, about: Json | None = None) -> Call:
        """Record and return a permission request's call, even if it was never announced."""
        update = about or fields(frame.params.get("toolCall"))
        call = self._call(name(update.get("toolCallId")) or secrets.token_hex(8), update, frame)
        call.denied = False
        self._record_calls(lambda it: it is call or it.has_arguments)
        return call

    def end_turn(self, result: Json) -> None:
        """Close open output and calls. `result` is empty if the prompt got no response."""
        self._record_calls()
        self.end_output(frames.identifier(result.get("stopReason")))
        for id_, call in list(self._calls.items()):
            self._end_call(id_, DENIED if call.denied else OUTCOME_UNKNOWN)
        self.report_usage(result)

    def end_output(self, stop_reason: str | None = None) -> None:
        self._coalesce()
        if self._output:
            self._entries.append(n.OutputEnd(message_id=self._output, stop_reason=stop_reason))
        self._output, self._output_bytes = "", 0

    def report_usage(self, result: Json) -> None:
        if usage := self.usage_tracker.take(fields(result.get("usage"))):
            self.add(
                n.UsageReport(
                    usage=usage,
                    model=self._model,
                    covers="turn",
                    inherited=self.usage_tracker.is_copied,
                )
            )

    @property
    def _model(self) -> str:
        return self.options[MODEL].current

    # Each update handler below returns whether its entries capture the whole update. If they do
    # not, `hear` also stores the raw frame.

    def _chunk(self, update: Json, frame: Frame) -> bool:
        block = fields(update.get("content"))
        part, reasoning = frames.part_of(block), update["sessionUpdate"] == "agent_thought_chunk"
        if not block or (isinstance(part, TextPart) and not part.text):
            return bool(block)
        if isinstance(part, TextPart) and _MODE_NOTICE.fullmatch(part.text):
            # This text is Gemini CLI's only notice of a mode change. A model could write it too, so
            # mark the mode as unknown instead of trusting it.
            self.options.chose(MODE, "")
            return False
        self._record_calls()
        self._end_denied_calls()
        if not isinstance(part, TextPart):
            self.add(n.NewMessage(role="assistant", parts=[part], model=self._model))
            return True
        if (message := name(update.get("messageId"))) != self._agent_message_id:
            self.end_output()
            self._agent_message_id = message
        is_plain = update.keys() <= _CHUNK_FIELDS and len(block) == 2
        self._chunks.append((reasoning, part.text, b"" if is_plain else frame.raw))
        return True

    def _tool(self, update: Json, frame: Frame) -> bool:
        id_, starts = name(update.get("toolCallId")), update["sessionUpdate"] == "tool_call"
        if not id_ or (id_ in self._ended_calls and not starts):
            return False
        call = self._call(id_, update, frame)
        if call.status != "pending" and not call.recorded:
            self.add(call.message(self._model))
        if call.status in ("completed", "failed"):
            self._end_call(id_)
        return True

    def _plan(self, update: Json, frame: Frame) -> bool:
        plan = fields(update.get("plan")) or update
        listed = objects(plan.get("entries")) or [plan] * bool(text(plan.get("content")))
        steps = [
            PlanStep(text=text(step.get("content")), status=status)
            if (status := step.get("status")) in ("in_progress", "completed")
            else PlanStep(text=text(step.get("content")))
            for step in listed
        ]
        if fits := sum(len(step.text) + 50 for step in steps) <= _PLAN_CHARS:
            self.add(n.Plan(steps=steps, original=Original(data=frame.raw)))
        return fits

    def _option(self, update: Json, _frame: Frame) -> bool:
        self.options.learn(update)
        return False

    def _title(self, update: Json, frame: Frame) -> bool:
        if title := headline(text(update.get("title")), limits.TITLE_CHARS.value):
            self.add(n.Title(text=title, generated=True, original=Original(data=frame.raw)))
        return bool(title)

    def _usage(self, update: Json, _frame: Frame) -> bool:
        self.usage_tracker.learn(update)
        return False

    def _summary_chunk(self, update: Json, _frame: Frame) -> bool:
        self._summary.append(frames.part_of(fields(update.get("content"))))
        return isinstance(self._summary[-1], TextPart)

    def _compaction(self, update: Json, _frame: Frame) -> bool:
        """Record a compaction only with a summary, which a new agent will need as its context."""
        if "summary" in update:
            self._summary = [frames.part_of(block) for block in objects(update["summary"])]
        if (status := update.get("status")) != "in_progress":
            summary, self._summary = "".join(text_of([part]) for part in self._summary), []
            if summary and status == "completed":
                self.add(n.Compaction(text=summary))
            elif summary:
                self.add(n.HarnessEvent(name="compaction_summary_chunk", text=summary))
        return False

    def _call(self, id_: str, update: Json, frame: Frame) -> Call:
        if id_ not in self._calls:
            self._end_denied_calls()
            self._ended_calls.pop(id_, None)
            self._calls[id_] = Call.named(id_)
        self._calls[id_].learn(update, frame)
        return self._calls[id_]

    def _record_calls(self, is_ready: Callable[[Call], bool] = lambda _: True) -> None:
        for call in self._calls.values():
            if not call.recorded and is_ready(call):
                self.add(call.message(self._model))

    def _end_denied_calls(self) -> None:
        """End the calls that were denied, since some agents never report a result for them."""
        for id_ in [id_ for id_, call in self._calls.items() if call.denied]:
            self._end_call(id_, DENIED)

    def _end_call(self, id_: str, instead: str = "") -> None:
        self._ended_calls[id_] = None
        if len(self._ended_calls) > _ENDED_CALLS:
            del self._ended_calls[next(iter(self._ended_calls))]
        self.add(self._calls.pop(id_).result(instead))

    def _coalesce(self) -> None:
        chunks, self._chunks, size = self._chunks, [], limits.CHUNK_CHARS.value
        for reasoning, run in groupby(chunks, lambda chunk: chunk[0]):
            _, texts, raws = zip(*run, strict=True)
            whole, raw = "".join(texts), b"".join(raws)
            for start in range(0, len(whole), size):
                piece = whole[start : start + size]
                if self._output_bytes + len(piece.encode()) > limits.OUTPUT_BYTES.value:
                    self.end_output()
                self._output = self._output or f"m{secrets.token_hex(8)}"
                self._output_bytes += len(piece.encode())
                chunk = n.OutputChunk(
                    message_id=self._output,
                    text=piece,
                    reasoning=reasoning,
                    model=self._model,
                    original=Original(data=raw) if raw and not start else None,
                )
                self._entries.append(chunk)


def _has_waited(call: Call) -> bool:
    """Whether a pending call has had no update for so long that its arguments must be final."""
    seconds = _HOLD_SECONDS if call.has_arguments else _HOLD_FOR_ARGUMENTS_SECONDS
    return time.monotonic() - call.heard_at >= seconds


def _store_raw(_transcriber: Transcriber, _update: Json, _frame: Frame) -> bool:
    return False


UPDATES: dict[str, Callable[[Transcriber, Json, Frame], bool]] = {
    "agent_message_chunk": Transcriber._chunk,
    "agent_thought_chunk": Transcriber._chunk,
    "tool_call": Transcriber._tool,
    "tool_call_update": Transcriber._tool,
    "plan": Transcriber._plan,
    "plan_update": Transcriber._plan,
    "plan_removed": Transcriber._plan,
    "available_commands_update": Transcriber._option,
    "current_mode_update": Transcriber._option,
    "config_option_update": Transcriber._option,
    "session_info_update": Transcriber._title,
    "usage_update": Transcriber._usage,
    "compaction_update": Transcriber._compaction,
    "compaction_summary_chunk": Transcriber._summary_chunk,
    "subagent_update": _store_raw,  # `FrameRouter` also gives the subagent its own session.
    "user_message_chunk": _store_raw,  # This echoes the prompt, which is recorded already.
    # These are not part of the model's conversation in this session.
    "notice": _store_raw,
    "cursor_update": _store_raw,
    "prompt_suggestions_update": _store_raw,
    "session_message": _store_raw,
    "session_message_chunk": _store_raw,
}
"""A handler for every update that ACP defines. A test compares this with the ACP SDK's list."""
