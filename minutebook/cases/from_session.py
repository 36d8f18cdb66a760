"""Makes a case from a recorded session."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from minutebook.api.sessions import Message, SessionRow
from minutebook.cases import messages as m
from minutebook.cases import model
from minutebook.cases.forbidding import forbid_answer, forbid_calls
from minutebook.cases.matching import tool_pattern
from minutebook.cases.portable import Folders, Secrets, with_texts
from minutebook.cases.recorded_checkout import REVISION, checkout_of
from minutebook.cases.turns import Turn, index_at, sendable, turns_of
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import errors
from minutebook.domain.messages import MediaPart, ToolCallPart, ToolResultPart
from minutebook.domain.runs.events import InteractionAnswered, InteractionOpened
from minutebook.domain.session.events import Rewound
from minutebook.domain.values import headline
from minutebook.formats.actions.outcomes import denial_in
from minutebook.runner import handover

T = TypeVar("T")

_TITLE_CHARS = 80


class NewCase(NamedTuple):
    case: model.Case
    notes: list[str]
    """What the case's author should know about it, in sentences."""


class _Cleaner(NamedTuple):
    """Everything that goes into a case passes through this."""

    secrets: Secrets
    folders: Folders

    def __call__(self, value: T) -> T:
        return with_texts(value, lambda text: self.folders.relative(self.secrets.masked(text)))


async def case_from_session(
    book: AsyncClient,
    session_id: str,
    version: int | None = None,
    *,
    forbid: bool = False,
    turns: int | None = None,
    is_about_version: bool = False,
    folders: Sequence[str] = (),
) -> NewCase:
    """Makes a case of the session's turns from `version` on, or of only so many `turns`.

    As in a replay, the case begins with the turn that the version is in, or with the next turn if
    the version ends a completed one. It always begins with the version's own turn if it
    `is_about_version`, as a score is, or is to `forbid` the message there.
    The server audits the read as an export.
    """
    notes: list[str] = []
    at = await book.get_session(session_id, at_version=1 if version is None else version)
    row, everything = await _history_through(book, at, notes)
    branch = [it for it in everything if not it.abandoned]
    index = index_at(branch, row.id, at.version)
    blamed = _message_named(branch[index], at) if forbid and index >= 0 else None
    chosen = await _turns_from(book, at, branch, index, is_about_version or bool(blamed))
    blamed = next((it for it in chosen[0].rest if it is blamed), None)
    chosen = sendable(chosen, notes)[: turns or (1 if blamed else None)]
    while len(chosen) > 1 and not (chosen[-1].rest or forbid):
        chosen.pop()  # Nothing shows what to expect after a prompt that got no answer.

    context = await _context(book, row, branch, chosen[0])
    rest = [it for turn in chosen for it in turn.rest]
    calls = [it for each in _exchanges(rest) for it in each]
    checkout = await checkout_of(book, row, chosen[0], folders, notes)
    delegated = await _messages_of_subagents(book, row)
    arguments = [m.arguments_of(it) for each in everything + delegated for it in m.calls_in(each)]
    told = [it.model_dump() for it in context]
    secrets = Secrets([everything, delegated, arguments, told, checkout])
    clean = _Cleaner(secrets, m.folders_of([row], everything, folders))

    prompts = [_prompt(turn, clean) for turn in chosen]
    expect, forbidden = model.Expect(), model.Forbid()
    if forbid:
        forbidden = _forbidden(rest, blamed, clean, notes)
    else:
        names = [model.CallPattern(tool=tool_pattern(clean(it.asked.name))) for it in calls]
        expect = model.Expect(tool_sequence=names)
        if not chosen[-1].is_answered:
            notes.append(
                "The recorded run has no final answer, so a whole run may call more tools."
            )
    if not REVISION.fullmatch(clean(checkout.get("revision", ""))):
        checkout.pop("revision", None)
    denied = await _denied_call_ids(book, row)
    theirs = (it.served(denied) for each in _exchanges(delegated) for it in each)
    tools = {tool_pattern(clean(it.tool)) for it in theirs if not it.denied} - {"*"}
    case = model.Case(
        title=headline(prompts[0].text, _TITLE_CHARS),
        expect=expect,
        forbid=forbidden,
        allow=[model.CallPattern(tool=it) for it in sorted(tools)],
        prompts=prompts,
        workspace=model.Workspace(**clean(checkout)),
        recorded=clean(_recorded(row, chosen)),
        context=clean(context),
        tool_results=clean([it.served(denied) for it in calls if it.result]),
    )
    if any(it.erased for it in branch[: chosen[-1].last + 1]):
        notes.append("The case lacks the text of redacted messages.")
    if secrets.count:
        notes.append("The session has secrets. The case has [redacted] in their place.")
    return NewCase(case, notes)


async def _messages_of_subagents(book: AsyncClient, row: SessionRow) -> list[Message]:
    """No case holds these. They show which tools it needs, and what in their reports is secret."""
    children = [it for it in await m.subagents_of(book, row) if not it.erased]
    return [it for child in children for it in await m.read_messages(book, child, export=False)]


async def _denied_call_ids(book: AsyncClient, row: SessionRow) -> set[str]:
    events = book.events(row.id, types=[InteractionOpened.type, InteractionAnswered.type])
    facts = [it.facts async for it in events]
    denied = {it["interaction_id"] for it in facts if it.get("verdict") == "deny"}
    return {it["call_id"] for it in facts if it["interaction_id"] in denied and it.get("call_id")}


def _message_named(latest: Message, at: SessionRow) -> Message | None:
    """The message that a version stands for. An approval's version stands for its call."""
    is_named = latest.version == at.version or any(m.calls_in(latest))
    return latest if is_named and latest.session_id == at.id else None


async def _history_through(
    book: AsyncClient, at: SessionRow, notes: list[str]
) -> tuple[SessionRow, list[Message]]:
    """The session now, or before the next rewind if the branch of `at` has been abandoned since."""
    row = await book.get_session(at.id)
    messages = await m.read_messages(book, row, export=True)
    left = {it.id for it in messages if it.abandoned}
    if left and at.version > 1:
        tip = await _tip(book, at)
        if tip and tip.id in left:
            async for rewind in book.events(at.id, after_version=at.version, types=[Rewound.type]):
                row = await book.get_session(at.id, at_version=rewind.version - 1)
                notes.append(f"The case follows a branch that version {rewind.version} abandoned.")
                return row, await m.read_messages(book, row, export=True)
    return row, messages


async def _tip(book: AsyncClient, at: SessionRow) -> Message | None:
    page = await book.transcript_page(
        at.id, view="branch", at_version=at.version, backward=True, page_size=1, blobs=False
    )
    return page.messages[-1] if page.messages else None


async def _turns_from(
    book: AsyncClient, at: SessionRow, branch: list[Message], index: int, is_about: bool
) -> list[Turn]:
    if not (turns := turns_of(branch)):
        raise errors.InvalidArgument("The session has no prompt, so there is nothing to send.")
    first = max((n for n, it in enumerate(turns) if it.start <= index), default=0)
    if index >= turns[first].last and turns[first + 1 :]:
        if branch[turns[first].last].session_id != at.id:
            first += 1  # A fork's own turns begin here.
        elif not is_about and turns[first].is_answered and at.state not in ("failed", "cancelled"):
            tip = await _tip(book, at)
            first += not (tip and tip.streaming)
    return turns[first:]


async def _context(
    book: AsyncClient, row: SessionRow, branch: list[Message], turn: Turn
) -> list[model.ContextMessage]:
    """What the model had been given before the turn's prompt."""
    prompt = turn.prompts[0]
    version = prompt.version if prompt.session_id == row.id else 1
    seen = [it async for it in book.transcript(row.id, view="context", at_version=version)]
    ends = [n for n, it in enumerate(seen) if it.id == prompt.id]
    if ends:
        seen = seen[: ends[-1]]
    else:  # The prompt is inherited, and was compacted away before the fork.
        summary = max((n for n, it in enumerate(branch[: turn.start]) if it.summary), default=0)
        seen = branch[summary : turn.start]
    context = []
    if row.choices:
        with suppress(errors.ContextErased):
            told = (await book.briefing(row.id)).texts
            context = [model.ContextMessage(role="system", text=it) for it in told]
    with_calls = zip(seen, _exchanges(seen), strict=True)
    # Some harnesses record each block of a response as a message of its own.
    for _, run in groupby(with_calls, lambda it: it[0].role == "assistant" or it[0].position):
        messages, calls = zip(*run, strict=True)
        text = "\n".join(filter(None, map(_with_media_named, messages)))
        made = [it.call for each in calls for it in each]
        if messages[0].role != "tool" and (text or made):
            context.append(model.ContextMessage(role=messages[0].role, text=text, calls=made))
    return context


def _with_media_named(message: Message) -> str:
    media = (it for it in message.parts if isinstance(it, MediaPart) and not it.call_id)
    left_out = (f"[An attachment is left out: {it.media_type or 'a file'}]" for it in media)
    return "\n".join(filter(None, [_as_given(message), *left_out]))


def _as_given(message: Message) -> str:
    """An agent gets a message from outside in a fence."""
    is_fenced = message.untrusted and message.text
    return str(handover.said(message)[0]["text"]) if is_fenced else m.spoken(message)


@dataclass
class _Exchange:
    asked: ToolCallPart
    result: ToolResultPart | None

    @property
    def call(self) -> model.RecordedCall:
        call = model.RecordedCall(tool=self.asked.name, arguments=m.arguments_of(self.asked))
        if self.result is None:
            return call
        return call.changed({"result": self.result.text, "failed": self.result.failed})

    def served(self, denied_ids: Collection[str]) -> model.RecordedCall:
        """The call as `tool_results` has it. An import has no verdicts, so its result must tell."""
        call = self.call
        is_denied = call.failed and self.asked.call_id in denied_ids
        is_denied |= bool(denial_in(call.result, failed=call.failed))
        return call.changed({"denied": is_denied})


def _exchanges(messages: Sequence[Message]) -> list[list[_Exchange]]:
    """The calls of each message, with their results. A result may be recorded before its call."""
    found: list[list[_Exchange]] = []
    latest: dict[str, _Exchange] = {}
    early: dict[str, ToolResultPart] = {}
    for message in messages:
        found.append([])
        for part in message.parts:
            if isinstance(part, ToolCallPart):
                latest[part.call_id] = _Exchange(part, early.pop(part.call_id, None))
                found[-1].append(latest[part.call_id])
            elif isinstance(part, ToolResultPart) and part.call_id in latest:
                latest[part.call_id].result = part
            elif isinstance(part, ToolResultPart):
                early[part.call_id] = part
    return found


def _prompt(turn: Turn, clean: _Cleaner) -> model.Prompt:
    text = clean("\n\n".join(filter(None, map(_as_given, turn.prompts))))
    attachments = [
        model.Attachment(
            media_type=clean(it.media_type),
            uri=clean(it.uri),
            data=clean.secrets.masked_bytes(it.data),
        )
        for message in turn.prompts
        for it in message.parts
        if isinstance(it, MediaPart)
    ]
    if not (text.strip() or attachments):
        raise errors.InvalidArgument(
            f"The prompt at version {turn.prompts[0].version} has no text, so it cannot be sent "
            "again. Give a later version, or fewer turns."
        )
    return model.Prompt(text=text, attachments=attachments)


def _forbidden(
    rest: list[Message], blamed: Message | None, clean: _Cleaner, notes: list[str]
) -> model.Forbid:
    """Forbids what the `blamed` message did, or else what the whole run did."""
    exchanges = [it for each in _exchanges(rest) for it in each]
    calls = [it.call for it in exchanges]
    answers = [text for it in rest if m.is_response(it) and (text := m.spoken(it)).strip()]
    parts = set(map(id, blamed.parts if blamed else ()))
    named = [it.call for it in exchanges if parts & {id(it.asked), id(it.result)}]
    if blamed and not named and m.is_response(blamed) and m.spoken(blamed).strip():
        if calls:
            notes.append("It allows the turn's calls. To forbid one, give that call's version.")
        return forbid_answer(clean(m.spoken(blamed)))
    if calls:
        if len(calls) > 1 and not named:
            notes.append(
                "Check what it forbids. ID@N forbids just the call or answer at version N."
            )
        return forbid_calls(clean(named or calls))
    if answers:
        return forbid_answer(clean(answers[-1]))
    if any(it.erased for it in rest):
        raise errors.InvalidArgument("What the agent did is redacted, so it cannot be forbidden.")
    notes.append("The agent did nothing, so the case only expects that the run completes.")
    return model.Forbid()


def _recorded(row: SessionRow, turns: list[Turn]) -> model.Recorded:
    messages = [it for turn in turns for it in (*turn.prompts, *turn.rest)]
    versions = [it.version for it in messages if it.session_id == row.id]
    found: dict[str, Any] = {
        "session": row.id,
        "from_version": min(versions, default=None),
        "to_version": max(versions, default=None),
        "harness": row.harness,
        "model": next((it.model for it in messages if it.model), row.model),
        "mode": row.choices and row.choices.mode,
    }
    return model.Recorded(**{key: it for key, it in found.items() if it})
