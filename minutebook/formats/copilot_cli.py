"""Copilot CLI's `events.jsonl`: typed events, with those of subagents among them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from minutebook.api.options import NewSession
from minutebook.formats import base as f
from minutebook.formats import derived as d
from minutebook.formats.documents import Conversation, Derived, DocumentFormat
from minutebook.formats.lines import Json
from minutebook.formats.prompts import user_message

_OWN_TYPES = ("session.start", "session.resume", "user.message", "assistant.turn_start")
_FIGURES = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_tokens": "cacheReadTokens",
    "cache_write_tokens": "cacheWriteTokens",
    "reasoning_tokens": "reasoningTokens",
}


class CopilotCli(DocumentFormat):
    harness = "copilot-cli"

    @staticmethod
    def recognises(document: Json) -> bool:
        return document.get("type") in _OWN_TYPES and isinstance(document.get("data"), dict)

    @classmethod
    def read(cls, path: PurePath, documents: list[Json]) -> Conversation:
        first = next((it for it in documents if it.get("type") == "session.start"), {})
        start = f.fields(first.get("data"))
        in_path = f.UUID.search(f"{path.name}/{path.parent.name}")
        own_id = f.name(start.get("sessionId")) or (in_path[0] if in_path else "")
        context = f.fields(start.get("context"))
        session = f.placed(
            context.get("cwd"),
            root=context.get("gitRoot"),
            git_remote=context.get("repository"),
            git_branch=context.get("branch"),
        ) | {
            "key": f"copilot-cli:{own_id or f.digest(documents[:1])}",
            "harness_session_id": own_id,
            "occurred_at": f.instant(start.get("startTime")),
        }
        return Conversation(session, _Events(session).entries(documents))


class _Events:
    def __init__(self, session: NewSession) -> None:
        self._key = session["key"] or ""
        self._model = ""
        self._children: dict[str, NewSession] = {}
        self._calls: dict[str, list[Json]] = {}
        """For each tool call, the records of the message that made it."""
        self._tasks: dict[str, str] = {}
        """For each tool call, how it describes the task, if it does."""
        self._latest: dict[str, list[Json]] = {}
        """For each subagent, the records of its latest message."""
        self._unplaced: dict[str, list[Json]] = defaultdict(list)
        self._unsettled: int | None = None
        """The responses since the last shutdown, whose input is not known yet."""
        self._totals: dict[str, Json] = {}
        """Each model's figures at the last shutdown."""
        self._output: Counter[str] = Counter()
        """Each model's output tokens that messages have reported since the last shutdown."""

    def entries(self, events: list[Json]) -> Iterator[Derived]:
        seen = set()
        for number, event in enumerate(events):
            event_id = f.name(event.get("id")) or f"event {number}"
            if event_id in seen:
                continue
            seen.add(event_id)
            data, at = f.fields(event.get("data")), f.instant(event.get("timestamp"))
            agent = f.name(event.get("agentId") or data.get("parentToolCallId"))
            if event.get("type") == "subagent.started":
                call_id = f.name(data.get("toolCallId"))
                child = self._child(call_id, event)
                self._children[agent or call_id] = child
                link = {"type": "subagent", "call_id": call_id, "child_key": child["key"]}
                yield Derived(link | {"occurred_at": at})
                for title in d.titled(self._tasks.get(call_id) or data.get("agentDisplayName")):
                    yield Derived(title.entry | {"occurred_at": at}, child=child)
            mapped = list(self._mapped(event, event_id, data))
            if agent:
                self._note_subagents_event(agent, event, mapped)
            for entry, records, _ in mapped:
                # A shutdown does not say what each subagent used, so all usage is the session's.
                is_own = not agent or entry["type"] == "usage"
                of = None if is_own else self._child(agent, event)
                yield Derived(entry | {"occurred_at": at}, records, of)
        if self._unsettled is not None:
            yield from d.unreported(self._unsettled, self._key)

    def _note_subagents_event(self, agent: str, event: Json, mapped: list[Derived]) -> None:
        """An event that is no message goes with the nearest one, so that an erasure finds it."""
        records = next((it.records for it in mapped if it.records), None)
        if isinstance(records, list):
            records += self._unplaced.pop(agent, ())
            self._latest[agent] = records
        else:
            self._latest.get(agent, self._unplaced[agent]).append(event)

    def _child(self, agent: str, event: Json) -> NewSession:
        child: NewSession = {
            "key": f"{self._key}:agent:{agent}",
            "parent_key": self._key,
            "spawn_call_id": agent,
            "occurred_at": f.instant(event.get("timestamp")),
        }
        return self._children.setdefault(agent, child)

    def _mapped(self, event: Json, id_: str, data: Json) -> Iterator[Derived]:
        asked = f.fields(data.get("permissionRequest")) or data
        call_id, records = f.name(asked.get("toolCallId")), [event]
        match event.get("type"):
            case "session.start" | "session.model_change":
                self._model = f.name(data.get("newModel") or data.get("selectedModel"))
            case "session.title_changed":
                yield from d.titled(data.get("title"))
            case "system.message" | "system.notification":
                yield d.message(id_, "system", d.said(data.get("content")), records, injected=True)
            case "user.message":
                injected = f.text(data.get("source")) not in ("", "user")
                entry = user_message(d.said(data.get("content")), injected=injected)
                yield Derived(entry | {"id": id_}, records)
            case "assistant.reasoning" if parts := d.said(data.get("content"), "reasoning"):
                yield d.message(id_, "assistant", parts, records)
            case "assistant.message":
                yield from self._response(id_, data, records)
            case "tool.execution_start" if call_id not in self._calls:
                self._calls[call_id] = records
                call = f.call_part(call_id, data.get("toolName"), data.get("arguments"))
                yield d.message(id_, "assistant", [call], records)
            case "tool.execution_complete":
                yield d.message(id_, "tool", _result(call_id, data), records)
            case "session.compaction_complete" if data.get("success") is not False:
                summary = {
                    "type": "compaction",
                    "id": id_,
                    "parts": d.said(data.get("summaryContent")),
                }
                tokens = f.count(data.get("preCompactionTokens"))
                yield Derived(summary | {"tokens_before": tokens}, records)
            case "session.error" if parts := d.said(data.get("message")):
                yield d.message(
                    id_, "system", parts, records, injected=True, visibility="transcript"
                )
            case "session.shutdown":
                yield from self._shutdown(id_, f.fields(data.get("modelMetrics")))
            case _ if call_id in self._calls:
                self._calls[call_id].append(event)  # It repeats the call's arguments.

    def _response(self, id_: str, data: Json, records: list[Json]) -> Iterator[Derived]:
        parts = [*d.said(data.get("reasoningText"), "reasoning"), *d.said(data.get("content"))]
        for call in f.objects(data.get("toolRequests")):
            parts.append(
                f.call_part(call.get("toolCallId"), call.get("name"), call.get("arguments"))
            )
            self._calls[call_id := parts[-1]["call_id"]] = records
            self._tasks[call_id] = f.text(f.fields(call.get("arguments")).get("description"))
        model = f.name(data.get("model")) or self._model
        yield d.message(id_, "assistant", parts, records, model=model)
        usage = f.usage(data, output_tokens="outputTokens")
        self._unsettled = (self._unsettled or 0) + 1
        self._output[model] += usage.get("output_tokens", 0)
        yield from d.spent(usage, self._response_id(id_), model, message_id=id_)

    def _shutdown(self, id_: str, metrics: Json) -> Iterator[Derived]:
        """Reports what the totals add to earlier shutdowns and to the messages' own figures."""
        added = {}
        for model, reported in metrics.items():
            totals = f.usage(f.fields(f.fields(reported).get("usage")), **_FIGURES)
            before = self._totals.get(model, {})
            if any(amount < before.get(name, 0) for name, amount in totals.items()):
                before = {}  # The totals began again when the session was resumed.
            added[model] = {name: amount - before.get(name, 0) for name, amount in totals.items()}
            self._totals[model] = totals
        # Older messages do not name their model, so their output may belong to any of them.
        unplaced = sum(amount for model, amount in self._output.items() if model not in added)
        for model, usage in added.items():
            if "input_tokens" in usage:
                cached = usage.get("cache_read_tokens", 0) + usage.get("cache_write_tokens", 0)
                usage["input_tokens"] = max(usage["input_tokens"] - cached, 0)
            if "output_tokens" in usage:
                rest = max(usage["output_tokens"] - self._output[model], 0)
                usage["output_tokens"], unplaced = max(rest - unplaced, 0), max(unplaced - rest, 0)
            name = f.name(model)
            yield from d.spent(usage, f"{self._response_id(id_)}:{name}", name, covers="requests")
        if added:
            self._output.clear()
            self._unsettled = self._unsettled and 0

    def _response_id(self, event_id: str) -> str:
        return f"{'copilot-cli' if f.UUID.fullmatch(event_id) else self._key}:{event_id}"


def _result(call_id: str, data: Json) -> list[Json]:
    result, error = data.get("result"), data.get("error")
    said = f.fields(result).get("content", result) or f.fields(error).get("message", error) or ""
    failed = data.get("success") is False or bool(error)
    return f.result_parts(call_id, [f.text_part(f.json_text(said))], failed=failed)
