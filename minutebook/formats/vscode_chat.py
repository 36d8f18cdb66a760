"""VS Code's chat sessions: a snapshot with `requests`, or a log of patches that builds one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from minutebook.formats import base as f
from minutebook.formats import derived as d
from minutebook.formats.documents import Conversation, Derived, DocumentFormat
from minutebook.formats.lines import Json
from minutebook.formats.prompts import user_message

_INITIAL, _SET, _PUSH, _DELETE = range(4)
_ENDED_STATES = (1, 2, 3)
_DRAFTS = ("inputState", "pendingRequests")
_TOTALS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_tokens": "cachedTokens",
}
_Round = tuple[list[Json], list[Json]]
"""The parts of one response of the model, and those of its tool calls' results."""


class VsCodeChat(DocumentFormat):
    harness = "vscode-chat"
    record_paths = ("requests.*", "v.requests.*", "inputState", "v.inputState")

    @staticmethod
    def recognises(document: Json) -> bool:
        state = f.fields(document.get("v")) if document.get("kind") == _INITIAL else document
        has_own_field = not {"responderUsername", "creationDate", "initialLocation"}.isdisjoint(
            state
        )
        return isinstance(state.get("requests"), list) and (has_own_field or "sessionId" in state)

    @staticmethod
    def identity(record: Json) -> object:
        """The patches to one request, or to the input box, count as versions of one record."""
        path = record.get("k")
        if not (isinstance(path, list) and path):
            return record.get("requestId")
        return path[:1] if path[0] in _DRAFTS else path[:2] if path[1:] else None

    @classmethod
    def read(cls, path: PurePath, documents: list[Json]) -> Conversation:
        log = _PatchLog()
        for document in documents:
            log.apply(document)
        own_id = f.name(log.state.get("sessionId"))
        # A chat that was exported from the editor has no id of its own.
        key = f"vscode-chat:{own_id or next(iter(log.requests), f.name(path.stem))}"
        folder = next(filter(None, map(_folder, log.requests.values())), "")
        session = f.placed(folder) | {
            "key": key,
            "harness_session_id": own_id,
            "occurred_at": f.instant(log.state.get("creationDate")),
        }
        return Conversation(session, _entries(log, key))


class _PatchLog:
    """Replays patches without changing the documents, and remembers requests that were undone."""

    def __init__(self) -> None:
        self.state: Json = {}
        self.requests: dict[str, Json] = {}
        self.parents: dict[str, str] = {}
        self.active: list[str] = []
        self.records: dict[str, list[Json]] = defaultdict(list)
        self.drafts: dict[str, list[Json]] = {}
        """For each request, the records of what was typed into the input box before it."""
        self.inputs: dict[str, dict[int, None]] = defaultdict(dict)
        """For each request, its values of `promptTokens`. Each response overwrites the last one."""
        self._typed: list[Json] = []
        self._copies: dict[int, object] = {}

    def apply(self, patch: Json) -> None:
        kind, path, value = patch.get("kind"), patch.get("k"), patch.get("v")
        if kind == _INITIAL or "requests" in patch:
            self.state = dict(f.fields(value) if kind == _INITIAL else patch)
            self._note_requests(0, None)
            self._typed += f.objects([self.state.get("inputState")])
            return
        if not (isinstance(path, list) and path and kind in (_SET, _PUSH, _DELETE)):
            return
        if path[0] in _DRAFTS:
            self._typed.append(patch)
            return
        # A path that leads nowhere follows a damaged line. The patch stays in the original.
        with suppress(LookupError, TypeError, AttributeError):
            holder = self._reach(path if kind == _PUSH else path[:-1], is_list=kind == _PUSH)
            first = 0
            if kind == _PUSH:
                first = min(
                    len(holder), len(holder) if (i := f.count(patch.get("i"))) is None else i
                )
                holder[first:] = value if isinstance(value, list) else []
            elif isinstance(holder, list) and path[-1] == len(holder):
                holder.append(value)
            else:
                holder[path[-1]] = value
            if path[0] == "requests" and len(path) < 3:
                self._note_requests(first if len(path) == 1 else f.count(path[1]) or 0, patch)
            elif path[0] == "requests":
                self._update(self.active[path[1]], f.fields(self.state["requests"][path[1]]))
                self.records[self.active[path[1]]].append(patch)

    def _update(self, id_: str, request: Json) -> None:
        self.requests[id_] = request
        if size := f.count(request.get("promptTokens")):
            self.inputs[id_][size] = None

    def _reach(self, path: list[Any], *, is_list: bool) -> Any:
        holder: Any = self.state
        for depth, step in enumerate(path, start=1):
            inner = holder.get(step) if isinstance(holder, dict) else holder[step]
            if id(inner) not in self._copies:
                empty: object = [] if is_list and depth == len(path) else {}
                inner = holder[step] = empty if inner is None else inner.copy()
                self._copies[id(inner)] = inner
            holder = inner
        return holder

    def _note_requests(self, first: int, patch: Json | None) -> None:
        requests = self.state.get("requests")
        del self.active[first:]
        typed, self._typed = self._typed, []
        for request in map(f.fields, requests[first:] if isinstance(requests, list) else []):
            id_ = f.name(request.get("requestId")) or f"request {len(self.active)}"
            self.parents.setdefault(id_, self.active[-1] if self.active else "")
            self.drafts.setdefault(id_, []).extend(typed)
            self._update(id_, request)
            self.records[id_].append(patch or request)
            self.active.append(id_)
            typed = typed[-1:]


def _entries(log: _PatchLog, key: str) -> Iterator[Derived]:
    ends = {"": ""}
    for id_, request in log.requests.items():
        yield d.rewind(ends.get(log.parents[id_], ""))
        records, asked = log.records[id_], request.get("message")
        prompt = user_message(d.said(f.fields(asked).get("text", asked)))
        at = f.instant(request.get("timestamp"))
        yield Derived(prompt | {"id": id_, "occurred_at": at}, [*log.drafts[id_], *records])
        model = f.name(request.get("modelId")).removeprefix("copilot/")
        ends[id_] = answer = id_
        rounds = _rounds(request, log.active[-1:] == [id_])
        for number, (parts, results) in enumerate(rounds):
            ends[id_] = answer = f"{id_}:{number}"
            yield d.message(answer, "assistant", parts, records, model=model)
            if results:
                ends[id_] = f"{answer}:results"
                yield d.message(ends[id_], "tool", results, records)
        response_id = f"{'vscode-chat' if f.UUID.search(id_) else key}:{id_}"
        for suffix, used, usage in _reports(request, model, log.inputs[id_], rounds):
            covers = "request" if suffix.startswith(":input-") else "requests"
            yield from d.spent(usage, response_id + suffix, used, message_id=answer, covers=covers)
    yield d.rewind(ends[log.active[-1]] if log.active else "")
    yield from d.titled(log.state.get("customTitle"))


def _reports(
    request: Json, model: str, inputs: Iterable[int], rounds: list[_Round]
) -> Iterator[tuple[str, str, Json]]:
    """Yields the end of each report's id, its model and its usage.

    A request that calls tools has several responses. Unless it has `modelTotals`, it keeps the
    input of only the last. A log of patches also has those that it held when the editor saved it.
    """
    totals = f.objects(request.get("modelTotals"))
    for number, total in enumerate(totals):
        usage = f.usage(total, **_TOTALS)
        if usage.get("input_tokens", -1) >= (cached := usage.get("cache_read_tokens", 0)):
            usage["input_tokens"] -= cached
        used = f.name(total.get("model")) if totals[1:] else model
        yield f":{number}" * bool(number), used or model, usage | {"unreported_responses": 0}
    usage = _usage(request)
    earlier = [size for size in inputs if size != usage.get("input_tokens")]
    for size in earlier:
        # The totals include these inputs, which an import during the request has already counted.
        yield f":input-{size}", model, {"input_tokens": 0 if totals else size}
    if totals:
        return
    recorded = f.fields(f.fields(request.get("result")).get("metadata")).get("toolCallRounds")
    is_answered = any(part["type"] != "opaque" for parts, _ in rounds for part in parts)
    responses = len(f.objects(recorded)) or int(is_answered)
    if usage or responses:
        lacking = max(responses - len(earlier) - ("input_tokens" in usage), 0)
        yield "", model, usage | {"unreported_responses": lacking}


def _usage(request: Json) -> Json:
    """Releases differ in where they put the figures. The request's own output is a running sum."""
    result = f.fields(request.get("result"))
    metadata = f.fields(result.get("metadata"))
    usage = f.usage(metadata, input_tokens="promptTokens", output_tokens="outputTokens")
    for reported in (f.fields(metadata.get("usage")), f.fields(result.get("usage")), request):
        usage |= f.usage(reported, input_tokens="promptTokens", output_tokens="completionTokens")
    return usage


def _rounds(request: Json, is_last: bool) -> list[_Round]:
    """The result has what the model really said. Without it, the editor's rendering must do."""
    result, items = f.fields(request.get("result")), f.objects(request.get("response"))
    has_ended = f.fields(request.get("modelState")).get("value") in _ENDED_STATES
    if is_last and not (result or has_ended or request.get("isCanceled")):
        # The rendering's tool calls have other ids than the result's, so they wait for the result.
        parts = d.said(d.so_far("".join(map(_markdown, items))))
        return [(parts, [])] if parts else []
    metadata = f.fields(result.get("metadata"))
    outputs = f.fields(metadata.get("toolCallResults"))
    rounds = [_round(it, outputs) for it in f.objects(metadata.get("toolCallRounds"))]
    rounds = [it for it in rounds if it[0]] or list(_rendered(items))
    if error := f.text(f.fields(result.get("errorDetails")).get("message")):
        rounds.append(([{"type": "opaque", "kind": "error", "text": error}], []))
    return rounds


def _round(data: Json, outputs: Json) -> _Round:
    thought = _joined(f.fields(data.get("thinking")).get("text"))
    parts, results = [*d.said(thought, "reasoning"), *d.said(data.get("response"))], []
    for call in f.objects(data.get("toolCalls")):
        parts.append(f.call_part(call.get("id"), call.get("name"), call.get("arguments")))
        if output := f.fields(outputs.get(f.text(call.get("id")))):
            said = [f.text_part(_output_text(it)) for it in f.objects(output.get("content"))]
            results += f.result_parts(call.get("id"), said, failed=False, tool=call.get("name"))
    return parts, results


def _output_text(content: Json) -> str:
    """A tool's output is text, or a tree whose leaves are text."""
    value = content.get("value")
    if not isinstance(value, dict):
        return f.text(value)
    texts: list[str] = []
    waiting = [f.fields(value.get("node"))]
    while waiting:
        node = waiting.pop()
        if text := f.text(node.get("text")):
            needs_break = node.get("lineBreakBefore") and texts and not texts[-1].endswith("\n")
            texts.append("\n" + text if needs_break else text)
        waiting += reversed(f.objects(node.get("children")))
    return "".join(texts)


def _rendered(items: list[Json]) -> Iterator[_Round]:
    thoughts: list[str] = []
    texts: list[str] = []
    calls: dict[str, Json] = {}
    for item in items:
        call_id = f.name(item.get("toolCallId"))
        if item.get("kind") == "thinking":
            thoughts.append(_joined(item.get("value")))
        elif item.get("kind") != "toolInvocationSerialized":
            texts.append(_markdown(item))
        elif call_id not in calls and item.get("toolId") != "vscode_editFile_internal":
            calls[call_id] = item
            details = f.fields(item.get("resultDetails"))
            arguments = details.get("input") or item.get("toolSpecificData")
            call = f.call_part(call_id, item.get("toolId"), arguments)
            outputs = f.objects(details.get("output")) or [f.fields(item.get("pastTenseMessage"))]
            said = [f.text_part(it.get("value")) for it in outputs]
            results = f.result_parts(call_id, said, failed=bool(details.get("isError")))
            yield [*_spoken(thoughts, texts), call], results if item.get("isComplete") else []
            thoughts, texts = [], []
    if parts := _spoken(thoughts, texts):
        yield parts, []


def _spoken(thoughts: list[str], texts: list[str]) -> list[Json]:
    return [*d.said("\n\n".join(thoughts), "reasoning"), *d.said("".join(texts))]


def _markdown(item: Json) -> str:
    match item.get("kind"):
        case None:
            return f.text(item.get("value"))
        case "markdownContent" | "markdownVuln":
            return f.text(f.fields(item.get("content")).get("value"))
        case "inlineReference":
            target = f.fields(item.get("inlineReference"))
            path = d.folder_of(target.get("uri", target))
            return f"`{f.text(item.get('name') or target.get('name')) or path.rpartition('/')[2]}`"
    return ""


def _joined(value: object) -> str:
    return "".join(map(f.text, value)) if isinstance(value, list) else f.text(value)


def _folder(request: Json) -> str:
    """Markdown in a response has the workspace's folder as the base of its links."""
    bases = (item.get("baseUri") for item in f.objects(request.get("response")))
    return next(filter(None, map(d.folder_of, bases)), "").rstrip("/")
