"""Reads a call, and the events that bear on it, from the log.

The projection and the query both use this, so the index has exactly the terms that a query needs.
"""

from collections.abc import Iterable
from typing import NamedTuple

from minutebook.api.actions import ActionOutcome
from minutebook.domain import limits
from minutebook.domain.events import Content, Event
from minutebook.domain.large_bodies import body_of
from minutebook.domain.messages import Part, TextPart, ToolCallPart, ToolResultPart
from minutebook.domain.runs import events as r
from minutebook.domain.session import events as e
from minutebook.formats.actions import commits, outcomes, paths, records, tools, typed_commands
from minutebook.formats.actions.effects import FILE_KINDS, Effect
from minutebook.formats.actions.outcomes import Decision
from minutebook.formats.derived import embedded
from minutebook.formats.lines import Json
from minutebook.projections.actions.index import Call, Marks
from minutebook.store.log.event_log import Log, Ref

_CLAUDE_CODE = "claude-code"
_LINE_EVENTS = 6
_KEPT_CONTENTS = 64
_VERDICTS: dict[r.Decider, Decision] = {
    "person": Decision("person", basis="a verdict"),
    "editor": Decision("editor", basis="the editor's answer"),
    "remembered": Decision("policy", basis="a remembered verdict"),
    "policy": Decision("policy", basis="approve_plans"),
    "expiry": Decision("policy", basis="the request expired"),
}


class Request(NamedTuple):
    """What a call asked for. Its paths are as the agent gave them."""

    event: Event
    harness: str
    part: ToolCallPart
    arguments: Json
    effects: list[Effect]
    typed: typed_commands.TypedCommand | None = None


class Ending(NamedTuple):
    outcome: ActionOutcome = "unknown"
    output: str | None = None
    denial: Decision | None = None

    def commits(self, effects: Iterable[Effect]) -> list[commits.Commit]:
        attempts = (it.commit for it in effects if it.commit)
        made = (it for each in attempts for it in commits.made(each, self.output, self.outcome))
        return list({it.id or it.subject: it for it in made}.values())


class CallReader:
    """Keeps the events that it has read, so make a new one for each batch."""

    def __init__(self, log: Log, events: Iterable[Event] = ()) -> None:
        self._log = log
        self._events: dict[Ref, Event | None] = {(it.stream_id, it.version): it for it in events}
        self._contents: dict[Ref, Content | None] = {}
        self._folders: dict[tuple[str, int | None, int | None], str] = {}

    def load(self, refs: Iterable[Ref]) -> None:
        """Fetches many events, and their keys, with one query each."""
        if missing := {ref for ref in refs if ref not in self._events}:
            self._events |= dict.fromkeys(missing) | self._log.fetch(missing)
            self._log.keys.get_many({session_id for session_id, _ in missing})

    def event(self, session_id: str, version: int) -> Event | None:
        if (session_id, version) not in self._events:
            self.load([(session_id, version)])
        return self._events[session_id, version]

    def content(self, session_id: str, version: int) -> Content | None:
        if (ref := (session_id, version)) not in self._contents:
            if len(self._contents) >= _KEPT_CONTENTS:
                self._contents.clear()
            event = self.event(*ref)
            self._contents[ref] = self._log.open(event, original=True) if event else None
        return self._contents[ref]

    def parts(self, session_id: str, version: int) -> list[ToolCallPart]:
        content = self.content(session_id, version)
        parts = content.parts if isinstance(content, e.MessageContent) else []
        return [part for part in parts if type(part) is ToolCallPart]

    def request(self, call: Call, harness: str) -> Request | None:
        """Returns None if the call has been erased or redacted, or is no call after all."""
        if is_typed(call):
            return self._typed_request(call, harness)
        ref = call.session_id, call.version
        if not ((event := self.event(*ref)) and (parts := self.parts(*ref)[call.number :])):
            return None
        arguments, server = tools.arguments_of(self._text(call.session_id, parts[0])), ""
        if harness == "codex" and b'"mcp__' in self._original(*ref):
            server = records.mcp_server_in(self._record(*ref))
        effects = tools.effects_of(parts[0].name, arguments, harness=harness, server=server)
        return Request(event, harness, parts[0], arguments, effects)

    def placed(self, call: Call, effects: list[Effect], harness: str, marks: Marks) -> list[Effect]:
        """The effects with their paths from the root, if the working folder is known."""
        if not any(map(needs_folder, effects)):
            return effects
        folder = self._line_folder(call) if harness == _CLAUDE_CODE else ""
        folder = folder or self._folder(call, marks)
        return [
            it._replace(target=paths.joined(folder, it.target)) if needs_folder(it) else it
            for it in effects
        ]

    def ending(self, call: Call, request: Request, marks: Marks) -> Ending:
        """`marks` needs the kind `result`."""
        if typed := request.typed:
            reply = self._said(call.session_id, marks["result"]) if "result" in marks else ""
            return Ending(typed.outcome, typed.output or typed_commands.output_in(reply))
        event = self.event(call.session_id, marks["result"]) if "result" in marks else None
        if not (event and isinstance(event.facts, e.MessageAppended)):
            return Ending()
        # Calls that share an id within one message are answered in order.
        earlier = request.event.facts_as(e.MessageAppended).calls[: call.number]
        own = [n for n, it in enumerate(event.facts.results) if it.id == call.call_id]
        if not (own := own[sum(it.id == call.call_id for it in earlier) :]):
            return Ending()
        failed = event.facts.results[own[0]].failed
        content = self.content(call.session_id, event.version)
        if not isinstance(content, e.MessageContent):
            return Ending("failed" if failed else "unknown")
        part = [it for it in content.parts if type(it) is ToolResultPart][own[0]]
        ran = any(it.kind in ("command", "commit") for it in request.effects)
        output = self._text(call.session_id, part) if ran else part.text
        if denial := outcomes.denial_in(output, failed=failed):
            return Ending("denied", None, denial)
        return Ending(outcomes.outcome_of(output, failed=failed, ran_command=ran), output)

    def decision(
        self, call: Call, request: Request, effects: list[Effect], marks: Marks
    ) -> Decision:
        """Who decided on a call, by the most direct evidence. `effects` must have been `placed`."""
        if request.typed:
            return Decision("person", basis="the person typed it")
        session_id = call.session_id
        if "answer" in marks and (event := self.event(session_id, marks["answer"])):
            answer = event.facts_as(r.InteractionAnswered)
            actor = event.actor if answer.by == "person" else None
            return _VERDICTS[answer.by]._replace(is_denial=answer.verdict == "deny", actor=actor)
        for version in filter(None, (marks.get("result"), marks.get("decision"))):
            if records.may_hold_decision(self._original(session_id, version)):
                found = records.decision_in(self._record(session_id, version))
                if found:
                    return found[1]
        mode, is_runners = self._mode(call, request.harness, marks)
        edits = all(it.kind == "write" for it in effects)
        if edits and mode and not is_runners:
            # Claude Code still asks about files outside its folder, and about its own settings.
            inside = self._folder(call, marks) + "/"
            rests = (it.target.removeprefix(inside) for it in effects)
            edits = inside != "/" and all(
                paths.is_relative(it) and "/." not in f"/{it}" for it in rests
            )
        is_certain = records.asks_nobody(mode, edits_in_folder=edits)
        return Decision("mode", basis=mode) if is_certain else Decision()

    def _typed_request(self, call: Call, harness: str) -> Request | None:
        ref = call.session_id, call.version
        typed = typed_commands.typed_in(self._said(*ref), self._original(*ref), harness)
        if not (typed and (event := self.event(*ref))):
            return None
        part = ToolCallPart(call_id=call.call_id, name=typed_commands.TOOL)
        arguments = {"command": typed.command}
        return Request(event, harness, part, arguments, tools.effects_of("bash", arguments), typed)

    def _said(self, session_id: str, version: int) -> str:
        content = self.content(session_id, version)
        parts = content.parts if isinstance(content, e.MessageContent) else []
        return "\n".join(self._text(session_id, it) for it in parts if type(it) is TextPart)

    def _mode(self, call: Call, harness: str, marks: Marks) -> tuple[str, bool]:
        """The permission mode at the time of the call, and whether a runner set it."""
        version = marks.get("setting", 0)
        event = self.event(call.session_id, version) if version else None
        if event and isinstance(event.facts, r.RunQueued | r.SessionConfigured):
            own = self.event(call.session_id, call.version)
            is_live = own and not own.facts_as(e.MessageAppended).source
            return (event.facts.choices.mode or "") if is_live else "", True
        if harness == _CLAUDE_CODE:
            version = max(version, marks.get("prompt", 0))
        return records.mode_in(self._record(call.session_id, version)) if version else "", False

    def _folder(self, call: Call, marks: Marks) -> str:
        session_id, setting_at, meta_at = call.session_id, marks.get("setting"), marks.get("meta")
        if (where := (session_id, setting_at, meta_at)) not in self._folders:
            setting = self._record(session_id, setting_at) if setting_at else {}
            details = self.content(session_id, meta_at) if meta_at else None
            meta = embedded(details.meta) if isinstance(details, e.Details) else {}
            folder = records.folder_in(setting) or records.folder_in(meta)
            self._folders[where] = paths.cleaned(folder)
        return self._folders[where]

    def _line_folder(self, call: Call) -> str:
        """Claude Code's shell keeps its folder between calls, and each line says where it was."""
        start = None
        for version in range(call.place, call.place + _LINE_EVENTS):
            event = self.event(call.session_id, version)
            source = (
                event.facts.source if event and isinstance(event.facts, e.SessionFacts) else None
            )
            if not source or start not in (None, source.start):
                break
            if record := self._record(call.session_id, version):
                return paths.cleaned(records.folder_in(record))
            start = source.start
        return ""

    def _original(self, session_id: str, version: int) -> bytes:
        content = self.content(session_id, version)
        return content.original.data if content and content.original else b""

    def _record(self, session_id: str, version: int) -> Json:
        return embedded(self._original(session_id, version).removeprefix(b"\xef\xbb\xbf"))

    def _text(self, session_id: str, part: Part) -> str:
        if not part.blob:
            return str(body_of(part))
        data = bytearray()
        for chunk in self._log.blob_chunks(session_id, part.blob):
            data += chunk
            if len(data) >= limits.ACTION_BYTES.value:
                break
        return data.decode(errors="replace")


def typed_call_id(message_id: str) -> str:
    """The id under which a typed command is indexed. No tool call's stored id begins like this."""
    return typed_commands.TOOL + message_id


def is_typed(call: Call) -> bool:
    return call.call_id.startswith(typed_commands.TOOL)


def needs_folder(effect: Effect) -> bool:
    return effect.kind in FILE_KINDS and paths.is_relative(effect.target)
