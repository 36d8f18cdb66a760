"""`minutebook audit bundle`, `verify-bundle` and `show-bundle`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import orjson
from typer import Argument, Context, Option

from minutebook.cli.common import SessionId, client, options, resolve
from minutebook.cli.output import terminal
from minutebook.cli.output.terminal import SHORT_ID, counted
from minutebook.cli.trust_options import trust_of, with_trust
from minutebook.cli.verification_failures import failure_as_json

if TYPE_CHECKING:
    from minutebook.client.matters.records import Approval
    from minutebook.domain.messages import Usage
    from minutebook.host.operations.bundle_reader import BundleReader
    from minutebook.store.proofs.bundle_check import Checked

_BundleFile = Annotated[Path, Argument(metavar="FILE", help="A file written by 'audit bundle'.")]
_LISTED = 20
_WHY_LEFT_OUT = {
    "deleted": "deleted",
    "not_asked": "the exporter did not ask for it",
    "after_fork": "it went on after the fork",
}
_VERDICTS = {"deny": "Denied", "allow_once": "Allowed once", "allow_always": "Allowed always"}
_DECIDERS = {
    "person": "by a person",
    "editor": "in the editor",
    "remembered": "by an earlier answer",
    "policy": "by a policy",
    "expiry": "because it expired",
}
_TOKENS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_tokens": "cache read",
    "cache_write_tokens": "cache write",
}
_WHY_WITHHELD = {
    "left_out": "Withheld: the exporter left this message out of the bundle.",
    "purged": "Withheld in part: a secret was purged from this message.",
    "redacted": "Withheld: this message was redacted.",
    "erased": "Withheld: this message was erased.",
}
_NOT_SHOWN = (
    "Only messages, approvals, usage and stored files are shown. The bundle's other events, such "
    "as scores and the agent's own records, were verified too."
)


def bundle(
    session_id: SessionId,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The file to create; ID.bundle by default."),
    ] = None,
    withhold: Annotated[
        list[str] | None,
        Option(
            metavar="[ID@]VERSION",
            help="Include this message's proof but not its content. May be repeated.",
        ),
    ] = None,
    no_subagents: Annotated[
        bool, Option("--no-subagents", help="Only list the subagents, and leave them out.")
    ] = False,
) -> None:
    """Export a session and its subagents, with content and proofs, for checking offline."""
    with client() as book:
        session_id = resolve(book, session_id)
        path = output or Path(f"{session_id}.bundle")
        done = book.export_bundle(
            session_id,
            path,
            withhold=withhold or (),
            subagents=not no_subagents,
            on_wait=terminal.complain,
        )
    lines = [
        f"{path} has {counted(done.events, 'event')}, up to version {done.version:,}.",
        "The session is erased, so the bundle holds none of its own content."
        if done.session_id in done.erased_streams
        else "The bundle holds the session's content in clear. A later erasure will not remove it.",
    ]
    if shown := set(done.ancestors) - set(done.erased_streams):
        lines.append(
            f"The bundle holds the content of {counted(len(shown), 'ancestor')}, up to the fork."
        )
    if done.subagents:
        lines.append(f"The bundle holds {counted(len(done.subagents), 'subagent')}.")
    lines += _omissions(done.left_out, done.withheld)
    if done.missing_anchors:
        lines.append(
            f"The bundle's checkpoint was not accepted by {', '.join(done.missing_anchors)}, so a "
            "verifier may refuse it. 'minutebook audit anchors' says why."
        )
    terminal.report({"path": str(path), **done._asdict()}, "\n".join(lines))


@with_trust
def verify_bundle(context: Context, file: _BundleFile) -> None:
    """Check a bundle with only public keys: no server, database or home."""
    from minutebook.store.proofs.bundle_check import check_bundle

    with failure_as_json(), file.open("rb") as opened:
        done = check_bundle(opened, trust_of(context))
    terminal.report(_row(done), "\n".join(_verdict(done)))


@with_trust
def show_bundle(
    context: Context,
    file: _BundleFile,
    html: Annotated[
        Path | None,
        Option(metavar="PAGE", help="Write a new, self-contained page instead of printing."),
    ] = None,
    full: Annotated[bool, Option("--full", help="Show all tool output and reasoning.")] = False,
) -> None:
    """Verify a bundle offline and show its messages. Nothing is shown of one that fails."""
    from minutebook.connections.new_files import created_whole
    from minutebook.host.operations.bundle_reader import verified_bundle

    with (
        failure_as_json(),
        file.open("rb") as opened,
        verified_bundle(opened, trust_of(context)) as reader,
    ):
        row, verdict = _row(reader.checked), _verdict(reader.checked)
        if html:
            with created_whole(html, during="export") as page:
                page.writelines(_page(reader, verdict))
            return terminal.report(
                row | {"path": str(html)}, "\n".join([*verdict, f"Open {html}."])
            )
        if options.json:
            return _print_rows(reader, row)
        terminal.say("\n".join(verdict))
        return _print_text(reader, full=full)


def _page(reader: "BundleReader", verdict: list[str]) -> Iterator[bytes]:
    from datetime import UTC

    from minutebook.api.matter_files import Criteria
    from minutebook.client.matters.pages import Pages

    pages, sessions = Pages(Criteria(), UTC), reader.sessions()
    yield pages.bundle_head(verdict, sessions)
    for session in sessions:
        yield pages.bundle_section(session, _usage(reader.usage(session)))
        for shown in reader.messages(session):
            session.count(shown)
            yield pages.message(session, shown)
        for it in reader.approvals(session):
            yield pages.bundle_approval(
                it, _outcome(it), it.withheld and _WHY_WITHHELD[it.withheld]
            )
        yield from map(pages.bundle_file, reader.files(session))
    yield pages.bundle_foot(_NOT_SHOWN)


def _print_rows(reader: "BundleReader", verdict: dict[str, object]) -> None:
    sessions = reader.sessions()
    usage = {it.session_id: reader.usage(it).model_dump(exclude_none=True) for it in sessions}
    approvals = orjson.loads(orjson.dumps({it.session_id: reader.approvals(it) for it in sessions}))
    terminal.print_json(verdict | {"usage": usage, "approvals": approvals})
    for session in sessions:
        for message, withheld, _, replaced in reader.messages(session):
            place = {"session_id": session.session_id, "stored_in": message.session_id}
            fields = message.model_dump(mode="json", exclude={"session_id", "original"})
            terminal.print_json(place | fields | {"withheld": withheld, "replaced": replaced})


def _print_text(reader: "BundleReader", *, full: bool) -> None:
    from minutebook.cli.output import render

    for session in reader.sessions():
        origin = session.parent_id and f"{session.relation} of {session.parent_id[:SHORT_ID]}"
        about = [session.session_id, f"version {session.version}", origin, session.harness]
        terminal.say("")
        terminal.say(terminal.cell(f"Session: {session.title or '(untitled)'}", "bold"))
        terminal.say(terminal.cell(" · ".join(filter(None, about)), "dim"))
        terminal.say(terminal.cell(_usage(reader.usage(session)), "dim"))
        each, again = tee(reader.messages(session))
        texts = render.transcript(
            (it.message.changed({"erased": False}) for it in again), full=full
        )
        for shown, text in zip(each, texts, strict=True):
            session.count(shown)
            if shown.replaced and session.replaced_messages == 1:
                terminal.say("\nEarlier versions of messages, and messages that only the model saw")
            terminal.say(text)
            if shown.withheld:
                terminal.say(_WHY_WITHHELD[shown.withheld])
        for approval in reader.approvals(session):
            _print_approval(approval)
        for file in reader.files(session):
            name = file.kind if file.type == "opaque" else file.uri
            terminal.say(
                terminal.cell(f"Stored file: {name}" + " (--full shows it)" * (not full), "magenta")
            )
            if full and file.type == "opaque":
                terminal.say(render.joined(render.quoted(file.text)))
    terminal.say(f"\n{_NOT_SHOWN}")


def _print_approval(it: "Approval") -> None:
    from minutebook.cli.output import render

    about = filter(None, [f"v{it.version}", terminal.local(it.asked_at), it.tool])
    answered = f" {terminal.local(it.answered_at)}" if it.answered_at else ""
    lines = [
        terminal.cell(f"Request for approval ({it.kind})  {' · '.join(about)}", "bold"),
        *render.quoted(it.request),
        *([terminal.cell(_WHY_WITHHELD[it.withheld])] if it.withheld else []),
        terminal.cell(_outcome(it) + answered),
        *render.quoted(it.answer),
    ]
    terminal.say("")
    terminal.say(render.joined(lines))


def _outcome(it: "Approval") -> str:
    if not (it.verdict and it.by):
        return "No verdict is recorded."
    return f"{_VERDICTS[it.verdict]} {_DECIDERS[it.by]} ({it.actor})."


def _usage(usage: "Usage") -> str:
    counts = ((getattr(usage, field), name) for field, name in _TOKENS.items())
    said = [f"{count:,} {name} tokens" for count, name in counts if count is not None]
    if usage.cost_usd is not None:
        said.append(f"${usage.cost_usd:,.4f}")
    if usage.unreported_responses:
        said.append(f"no full count for {counted(usage.unreported_responses, 'response')}")
    return f"Usage that this session's agent reported: {', '.join(said) or 'none'}."


def _row(done: "Checked") -> dict[str, object]:
    statement, own = done.statement, done.statement.streams[0]
    fields = done._asdict()
    del fields["statement"], fields["verdict"]
    return {
        "ok": True,
        "whole": bool(done.stated_at and not (own.later_versions or statement.left_out)),
        "session_id": statement.session_id,
        "version": own.version,
        "later_versions": own.later_versions if done.stated_at else None,
        "events": statement.events,
        "ancestors": statement.ancestors,
        "subagents": statement.subagents,
        "left_out": statement.reasons_left_out,
        "withheld": statement.withheld,
        **fields,
        **done.verdict.as_json(),
    }


def _in_utc(time: str) -> str:
    return f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M:%S} UTC"


def _verdict(done: "Checked") -> list[str]:
    statement, own = done.statement, done.statement.streams[0]
    lines = [
        f"Verified session {statement.session_id} up to version {own.version:,}: "
        f"{counted(statement.events, 'event')} and {counted(done.blobs, 'blob')}, with "
        f"{counted(len(statement.ancestors), 'ancestor')} and "
        f"{counted(len(statement.subagents), 'subagent')}.",
        f"These events are in the log {done.origin} at size {done.tree_size:,}.",
        *done.verdict.sentences(),
    ]
    if not done.stated_at:
        lines.append(
            "The bundle is in format 1, which has no signed statement and no subagents. Its end "
            "may have been cut off. Ask for a new bundle."
        )
    elif own.later_versions:
        lines.append(
            f"The bundle stops early, as its exporter asked. At {_in_utc(done.stated_at)} the "
            f"session had {counted(own.later_versions, 'later version')}."
        )
    else:
        stated_at = _in_utc(done.stated_at)
        lines.append(f"The log states that these were the last versions at {stated_at}.")
    lines += (f"The content of {stream_id} was erased." for stream_id in done.erased_streams)
    lines += _omissions(statement.reasons_left_out, statement.withheld, done.redacted)
    if done.attested_events:
        lines.append(
            f"The content of {counted(done.attested_events, 'event')} was not hashed into the log "
            f"when it was recorded. The log proves what the server held by {done.attested_at}, but "
            "not that the content was unchanged before then."
        )
    return lines


def _omissions(
    left_out: dict[str, str], withheld: Sequence[str], redacted: Sequence[str] = ()
) -> list[str]:
    said = {
        "Subagents are left out:": [
            f"{id_[:SHORT_ID]} ({_WHY_LEFT_OUT[why]})" for id_, why in left_out.items()
        ],
        "Content is withheld at": list(map(_short, withheld)),
        "Content was redacted at": list(map(_short, redacted)),
    }
    return [f"{opening} {_listed(items)}." for opening, items in said.items() if items]


def _short(event: str) -> str:
    return f"{event[:SHORT_ID]}@{event.rpartition('@')[2]}"


def _listed(items: list[str]) -> str:
    more = len(items[_LISTED:])
    return ", ".join(items[:_LISTED]) + f" and {more:,} more, which --json lists" * bool(more)
