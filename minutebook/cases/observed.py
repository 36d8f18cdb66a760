"""What a run did, as far as a case can ask about it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from minutebook.api.sessions import Message, SessionRow
from minutebook.cases import messages as m
from minutebook.cases.matching import same_value
from minutebook.cases.model import Case
from minutebook.cases.portable import Folders
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain.session.events import RunEnded

_UNANSWERED = ("error", "aborted")
"""The stop reasons with which an imported response says that it is no answer."""


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    position: int = 0
    by_subagent: bool = False


class Said(NamedTuple):
    text: str
    position: int = 0


class Amount(NamedTuple):
    """What is known of a total. `lacks` says in words what it leaves out, if anything."""

    known: float = 0
    lacks: str = ""


@dataclass(frozen=True)
class ObservedRun:
    """A case's run: all of its prompts, and what the agent did about them."""

    prompts: int = 1
    calls: Sequence[Call] = ()
    said: Sequence[Said] = ()
    unfinished: str = ""
    """Why the run did not complete, in words. It is empty if the run did."""
    turns: int = 0
    tokens: Amount = field(default_factory=Amount)
    spend_usd: Amount = field(default_factory=Amount)
    is_redacted: bool = False
    folders: Folders = field(default_factory=Folders)
    messages: Sequence[Message] = ()
    """All of them, since only a prompt or a tool's result may show that a word is a secret."""


async def observe(
    book: AsyncClient,
    session_id: str,
    case: Case,
    *,
    after_version: int | None = None,
    folders: Iterable[str] = (),
) -> ObservedRun:
    """Reads the run of `case` in a session and its subagents.

    The run is what comes after `after_version`. By default, it is what the session has not
    inherited, without the case's context if the session begins with that. Give the `folders` that
    the agent worked in, unless it was imported or a runner made the folder for it.
    """
    row = await book.get_session(session_id)
    transcript = await m.read_messages(book, row, export=False)
    own = [it for it in transcript if it.session_id == row.id]
    where = m.folders_of([row], transcript, folders)
    start = _end_of_context(case, own, where) if after_version is None else after_version
    messages = [it for it in own if it.version > start]
    earlier = {call.call_id for it in own if it.version <= start for call in m.calls_in(it)}
    earlier -= {call.call_id for it in messages for call in m.calls_in(it)}
    subagents = await m.subagents_of(book, row, earlier)
    delegated = [
        it for child in subagents for it in await m.read_messages(book, child, export=False)
    ]
    before = await book.get_session(row.id, at_version=max(start, 1))
    speakers = (it.role for it in messages if not it.injected and it.role != "system")
    return ObservedRun(
        prompts=sum(it.is_prompt for it in messages),
        calls=[
            Call(call.name, m.arguments_of(call), it.position, it.session_id != row.id)
            for it in [*messages, *delegated]
            for call in m.calls_in(it)
        ],
        said=[Said(m.spoken(it), it.position) for it in messages if m.is_response(it)],
        unfinished=await _why_unfinished(book, row, start, messages),
        turns=sum(role == "assistant" for role, _ in groupby(speakers)),
        tokens=_tokens(before, row, subagents),
        spend_usd=_spend(before, row, subagents),
        is_redacted=any(it.erased and it.role == "assistant" for it in [*messages, *delegated]),
        folders=m.folders_of([row, *subagents], transcript, folders),
        messages=[*transcript, *delegated],
    )


def _end_of_context(case: Case, own: Sequence[Message], folders: Folders) -> int:
    """The version before the case's first prompt, in a session that was given the context."""
    given = [it.text for it in case.context if it.role == "user"]
    sent = [it for it in own if it.is_prompt]
    if given and len(sent) > len(given) and same_value(given[0], m.spoken(sent[0]), folders):
        return sent[len(given)].version - 1
    return sent[0].version - 1 if sent and case.context else 0


async def _why_unfinished(
    book: AsyncClient, row: SessionRow, start: int, messages: Sequence[Message]
) -> str:
    if row.run_id:
        return f"it is still {row.state}"
    has_runs = False
    async for end in book.events(row.id, after_version=start, types=[RunEnded.type]):
        has_runs, outcome = True, end.facts["outcome"]
        if outcome != "completed":
            reason, error = end.facts.get("stop_reason"), (end.content or {}).get("text")
            how = "it failed" if outcome == "failed" else "it was cancelled"
            return how + (f" with {reason}" if reason else "") + (f": {error}" if error else "")
    # Frameworks and most transcripts record no runs, so there the last message has to tell.
    last = next((it for it in reversed(messages) if not it.injected and it.role != "system"), None)
    if has_runs and last and (last.run_id or m.is_response(last)):
        return ""
    if last is None or last.is_prompt:
        return "the agent did not answer its prompt"
    if last.role != "assistant" or any(m.calls_in(last)):
        return "it ended on a tool call, without an answer"
    if last.streaming or last.stop_reason in _UNANSWERED:
        return "the answer was cut off"
    return ""


def _tokens(before: SessionRow, row: SessionRow, subagents: Sequence[SessionRow]) -> Amount:
    def used(it: SessionRow) -> int:
        return it.usage.input_tokens + it.usage.output_tokens + it.usage.cache_write_tokens

    known = sum(map(used, [row, *subagents])) - used(before)
    if used(row) == used(before) or {"input_tokens", "output_tokens"} & {*row.usage.unreported}:
        return Amount(known, "the agent did not report its tokens")
    if not all(map(used, subagents)):
        return Amount(known, "a subagent did not report its tokens")
    return Amount(known, _unreported(before, [row, *subagents]))


def _spend(before: SessionRow, row: SessionRow, subagents: Sequence[SessionRow]) -> Amount:
    rows = [row, *subagents]
    known = round(sum(it.spend_usd or 0 for it in rows) - (before.spend_usd or 0), 9)
    if (unpriced := sum(it.unpriced_tokens for it in rows) - before.unpriced_tokens) > 0:
        return Amount(known, f"{unpriced:,} tokens have no reported cost and no price")
    if row.spend_usd is None or row.usage == before.usage:
        return Amount(known, "the agent reported neither tokens nor a cost")
    if any(it.spend_usd is None for it in subagents):
        return Amount(known, "a subagent reported neither tokens nor a cost")
    return Amount(known, _unreported(before, rows))


def _unreported(before: SessionRow, rows: Sequence[SessionRow]) -> str:
    count = sum(it.usage.unreported_responses for it in rows) - before.usage.unreported_responses
    return f"the agent reported no usage for {count:,} of its responses" if count > 0 else ""
