"""Renders sessions, messages, search hits and events as text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import tee
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.text import Text

from minutebook.api.events import EventRecord
from minutebook.api.schedules import Schedule
from minutebook.api.search import SearchHit
from minutebook.api.services import Service
from minutebook.api.sessions import Message, SessionRow
from minutebook.cli.output.terminal import (
    SHORT_ID,
    cell,
    console,
    counted,
    escape_controls,
    local,
    person,
)
from minutebook.domain import messages as p

PRESERVED = "deleted, but preserved"
_TITLE_COLUMNS = 30
_NAME_CHARS = 32
_FOLDED_LINES = 6
_FOLDED_CHARS = 600
# Finding word breaks is slow, so a longer text is left for the terminal to wrap.
_WRAPPED_CHARS = 100_000
_ROLE_STYLES = {"user": "bold green", "assistant": "bold blue", "tool": "bold yellow"}
_MARKS = ("injected", "inherited", "abandoned", "compacted", "streaming", "erased")
_ARROWS = {"calls": "→", "results": "←"}
_BARE_FACTS = ("role", "kind", "name", "outcome")
# These facts are hidden, because they would crowd out the useful ones. --json prints them.
_HIDDEN_FACTS = re.compile(
    r"(.+_)?(id|key)|source|visibility|labels|response|spoken|only_tools|previous|keep_from|to"
)


class _Section(NamedTuple):
    """One part of a message. `is_speech` marks text that a person or the model said."""

    label: str
    body: str
    is_speech: bool = False


def fields(pairs: Mapping[str, object]) -> list[Text]:
    """Render a line for each name and value, skipping empty values."""
    return [
        Text.assemble((f"{name:<13}", "dim"), cell(str(value)).plain)
        for name, value in pairs.items()
        if value not in (None, "")
    ]


def quoted(text: str, bar: str = "│") -> list[Text]:
    """Prefix each line with a bar, so that stored text cannot pass for the command's own output."""
    lines = escape_controls(text).split("\n") if text else []
    return [Text.assemble((f"  {bar} ", "dim"), line) for line in lines]


def joined(lines: Iterable[Text]) -> Text:
    return Text("\n").join(lines)


def sessions(rows: Sequence[SessionRow], *, with_owner: bool = False) -> Text:
    """Render a table of sessions. A narrow terminal drops columns to leave room for the title."""
    columns = {
        "ID": [row.id[:SHORT_ID] for row in rows],
        "UPDATED": [local(row.updated_at) for row in rows],
        "OWNER": [cell(person(row.owner, row.owner_name)).plain[:_NAME_CHARS] for row in rows],
        "HARNESS": [cell(row.harness).plain[:16] for row in rows],
        "BRANCH": [_checkout(row) for row in rows],
        "STATE": ["archived" if row.archived else row.state for row in rows],
        "MSGS": [str(row.message_count) for row in rows],
        "TOOLS": [str(row.tool_call_count) for row in rows],
        "TOKENS": [_tokens(row) for row in rows],
    }
    widths = {name: max(map(cell_len, [name, *values])) for name, values in columns.items()}
    if not any(columns["BRANCH"]):
        del widths["BRANCH"]
    if not with_owner:
        del widths["OWNER"]
    for name in ("TOOLS", "BRANCH", "STATE", "TOKENS", "HARNESS"):
        if console().width - sum(widths.values()) - 2 * len(widths) < _TITLE_COLUMNS:
            widths.pop(name, None)

    def padded(name: str, value: str) -> str:
        gap = " " * (widths[name] - cell_len(value))
        return (gap + value if name in ("MSGS", "TOOLS", "TOKENS") else value + gap) + "  "

    lines = [Text("".join(padded(name, name) for name in widths) + "TITLE", "bold")]
    for index, row in enumerate(rows):
        short_id, *cells = (padded(name, columns[name][index]) for name in widths)
        untitled = "" if row.deleted else "(erased)" if row.erased else "(untitled)"
        deleted = (f"({deletion_of(row)}) " if row.deleted else "", "red")
        relation = (f"({relation_of(row)}) " if row.relation else "", "dim")
        title = cell(row.title or untitled)
        lines.append(_line((short_id, "cyan"), *cells, deleted, relation, title))
    return joined(lines)


def deletion_of(row: SessionRow) -> str | None:
    return None if not row.deleted else "deleted since" if row.erased else _why_kept(row)


def _why_kept(deleted: SessionRow | SearchHit) -> str:
    return "hidden by its owner" if deleted.collected else PRESERVED


def state_of(row: Schedule | Service) -> str:
    return PRESERVED if row.deleted else row.state


def relation_of(row: SessionRow) -> str | None:
    """Return the relation to display. A replay is stored as a fork, but shown as a replay."""
    return row.kind if row.kind == "replay" else row.relation


def heading(row: SessionRow) -> Text:
    state = "archived" if row.archived else row.state
    identity = [row.id, f"version {row.version}", deletion_of(row) or state]
    own_id = row.harness_session_id if row.runtime == "sdk" else None
    about = [row.harness, own_id, row.model, row.project, *map("=".join, row.labels.items())]
    counts = [counted(row.message_count, "message"), counted(row.tool_call_count, "tool call")]
    if _tokens(row):
        counts.append(f"{_tokens(row)} tokens")
    if row.spend_usd is not None:
        is_partial = bool(row.unpriced_tokens or row.usage.unreported_responses)
        counts.append(f"{'at least ' * is_partial}${row.spend_usd:,.4f}")
    if chosen := row.choices:
        at = " ".join(filter(None, [chosen.workspace, row.branch, (row.revision or "")[:10]]))
        about += [f"{chosen.mode} mode", at]
    if row.parent_id:
        at = f" at version {row.forked_at_version}" if row.forked_at_version else ""
        counts.append(f"{relation_of(row)} of {row.parent_id[:SHORT_ID]}{at}")
    lines = (cell(" · ".join(filter(None, line)), "dim") for line in (identity, about, counts))
    return joined([cell(row.title or "(untitled)", "bold"), *filter(None, lines)])


def transcript(messages: Iterable[Message], *, full: bool) -> Iterator[Text]:
    """Render messages. Unless `full` is set, long parts are shortened.

    The text that a person or the model said is always shown in full.
    """
    for shown, sections in _with_sections(messages):
        speaker = (_speaker(shown), _ROLE_STYLES.get(shown.role, "bold"))
        lines = [Text.assemble("\n", speaker, "  ", (_byline(shown), "dim"))]
        for label, body, is_speech in sections:
            text = escape_controls(body if full or is_speech else _folded(body)).strip("\n")
            style = "" if is_speech and not shown.abandoned else "dim"
            gap = ": " if label and text else ""
            lines.append(_indented(Text.assemble((label, "magenta"), gap, (text, style))))
        yield joined(lines)


def with_failures(
    row: SessionRow, messages: Iterable[Message], failures: Sequence[EventRecord], *, full: bool
) -> Iterator[Text]:
    """Render a transcript, with each failed run's error after that run's messages."""
    ends = {it.run_id: it for it in failures}
    due: EventRecord | None = None
    shown, rendered = tee(messages)
    for message, text in zip(shown, transcript(rendered, full=full), strict=True):
        if due and due.position < message.position:
            yield _failure(due)
            due = None
        due = ends.pop(message.run_id, due)
        yield text
    # If the session has failed, show why, even if none of that run's messages is displayed.
    last = ends.get(failures[-1].run_id) if failures and row.state == "failed" else None
    yield from map(_failure, filter(None, [due, last]))


def _failure(end: EventRecord) -> Text:
    about = [f"v{end.version}", local(end.occurred_at), end.facts.get("stop_reason")]
    byline = cell(" · ".join(filter(None, about)), "dim")
    top = Text.assemble("\n", ("run failed", "bold red"), "  ", byline)
    said = "(erased)" if end.erased else escape_controls(said_in(end)).strip("\n")
    return Text.assemble(top, "\n", _indented(Text(said))) if said else top


def markdown(row: SessionRow, messages: Iterable[Message]) -> Iterator[str]:
    """Render Markdown. Bodies are in code fences, so they cannot add links, images or HTML."""
    yield f"# {_escaped(row.title or 'Untitled session')}\n"
    yield f"\nSession `{row.id}`, version {row.version}{f' ({_why_kept(row)})' * row.deleted}.\n"
    for shown, sections in _with_sections(messages):
        yield f"\n## {_speaker(shown).capitalize()}\n\n{_escaped(_byline(shown))}\n"
        for label, body, _ in sections:
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", body))])
            yield f"\n{_escaped(label)}\n" if label else ""
            yield f"\n{fence}text\n{escape_controls(body)}\n{fence}\n" if body else ""


def hit(found: SearchHit, *, with_owner: bool = False) -> Text:
    where = f"  v{found.version} {found.kind}  {local(found.occurred_at)}  "
    runs = (
        (escape_controls(run.text), "bold red" if run.matched else "") for run in found.fragments
    )
    deleted, title = (f"({_why_kept(found)}) " * found.deleted, "red"), cell(found.title, "bold")
    if with_owner:
        where += f"{cell(person(found.owner, found.owner_name)).plain}  "
    if found.inherited_by:
        where += f"inherited by {found.inherited_by[:SHORT_ID]}  "
    top = _line((found.session_id[:SHORT_ID], "cyan"), (where, "dim"), deleted, title)
    return Text.assemble(top, "\n", _indented(Text.assemble(*runs)))


def event(record: EventRecord, *, with_session: bool) -> Text:
    facts = " ".join(_facts(_as_scored(record) if "scored" in record.facts else record.facts))
    said = "(erased)" if record.erased else said_in(record)
    return _line(
        (f"{local(record.recorded_at, '%Y-%m-%d %H:%M:%S')}  ", "dim"),
        (f"{record.stream_id[:SHORT_ID]} " if with_session else "", "cyan"),
        f"v{record.version:<4} ",
        cell(record.type.removeprefix("session."), "bold"),
        "  " if facts else "",
        cell(facts, "dim"),
        "  " if said.strip() else "",
        cell(said[:_FOLDED_CHARS]),
    )


def activity(record: EventRecord) -> Iterator[str]:
    """Render one line for each tool call and each tool result in a message's event."""
    for part in (record.content or {}).get("parts", ()):
        if "call_id" in part and part["type"].startswith("tool_"):
            arrow = "→" if part["type"] == "tool_call" else "←"
            label = _tool_label(arrow, part.get("name"), failed=part.get("failed", False))
            yield f"{label}  {(part.get('arguments') or part.get('text') or '')[:_FOLDED_CHARS]}"


def _as_scored(record: EventRecord) -> dict[str, Any]:
    """A score's facts as they were typed. The value is JSON, so that 0 and false are shown too."""
    names = (record.content or {}).get("names") or {}
    name, value = (names.get(it, it) for it in (record.facts["name"], record.facts["value"]))
    typed = {"name": name, "value": json.dumps(value, ensure_ascii=False)}
    return record.facts | typed | {"scored": None}


def _facts(facts: dict[str, Any]) -> Iterator[str]:
    """Yield the facts to show.

    A message's model and stop reason are left out, to leave room for its text.
    """
    if "role" in facts:
        facts = facts | {"model": None, "stop_reason": None}
    for name, value in facts.items():
        if not value or _HIDDEN_FACTS.fullmatch(name):
            continue
        if name in _ARROWS:
            for tool in value:
                yield _tool_label(_ARROWS[name], tool.get("tool"), failed=tool.get("failed", False))
        elif name == "fork":
            yield f"at_version={value['version']}"
        elif isinstance(value, dict):
            yield from (fact.replace("_tokens=", "=") for fact in _facts(value))
        elif name in _BARE_FACTS:
            yield str(value)
        else:
            yield name if value is True else f"{name}={value}"


def said_in(record: EventRecord) -> str:
    content = record.content or {}
    if record.type == "session.source_advanced":
        return f"{counted(record.facts['source']['end'], 'byte')} of {content.get('name')}"
    bodies = (part.get("text") or part.get("arguments") for part in content.get("parts", ()))
    return next(filter(None, [content.get("title"), content.get("text"), *bodies]), "")


def _line(*pieces: str | Text | tuple[str, str]) -> Text:
    line = Text.assemble(*pieces)
    line.truncate(console().width, overflow="ellipsis")
    return line


def _indented(text: Text) -> Text:
    """Indent the text, word-wrapping it on a terminal but not in a pipe."""
    if console().is_terminal and len(text) <= _WRAPPED_CHARS:
        lines = text.wrap(console(), max(console().width - 2, 1), tab_size=4)
    else:
        lines = text.split()
    return joined(Text.assemble("  ", line) if line else line for line in lines)


def _speaker(shown: Message) -> str:
    return "compaction" if shown.summary else shown.role


def _byline(shown: Message) -> str:
    marks = [mark for mark in _MARKS if getattr(shown, mark)]
    if shown.summary and shown.injected:
        marks.remove("injected")
    about = [f"v{shown.version}", local(shown.occurred_at), shown.model, *marks]
    return cell(" · ".join(filter(None, about))).plain


def _with_sections(messages: Iterable[Message]) -> Iterator[tuple[Message, list[_Section]]]:
    """Split messages into sections. Each result names its tool, since tool calls may overlap."""
    tools: dict[str, str] = {}
    for shown in messages:
        tools |= {call.call_id: call.name for call in shown.parts if call.type == "tool_call"}
        yield shown, [_section(shown, part, tools) for part in shown.parts]


def _section(shown: Message, part: p.Part, tools: dict[str, str]) -> _Section:
    match part:
        case p.TextPart():
            is_speech = shown.role in ("user", "assistant") and not shown.injected
            return _Section("", part.text, is_speech)
        case p.ReasoningPart():
            return _Section("thinking", part.text)
        case p.ToolCallPart():
            return _Section(_tool_label("→", part.name), part.arguments)
        case p.ToolResultPart():
            tool = tools.pop(part.call_id, part.name)
            return _Section(_tool_label("←", tool, failed=part.failed), part.text)
        case p.MediaPart():
            kind = cell(part.media_type).plain or "media"
            return _Section(f"[{kind}, {counted(len(part.data), 'byte')}]", part.uri)
        case p.OpaquePart():
            return _Section(f"[{cell(part.kind).plain}]", part.text)


def _tool_label(arrow: str, tool: str | None, *, failed: bool = False) -> str:
    return cell(f"{arrow} {tool or ''} {'failed' if failed else ''}").plain


def _folded(body: str) -> str:
    kept = "\n".join(body[:_FOLDED_CHARS].split("\n")[:_FOLDED_LINES])
    hidden = len(body.rstrip()) - len(kept)
    return (
        f"{kept} … ({counted(hidden, 'more character')}; --full shows them)" if hidden > 0 else kept
    )


def _checkout(row: SessionRow) -> str:
    return f"{cell(row.branch).plain[:24]}@{row.revision[:7]}" if row.revision else ""


def _tokens(row: SessionRow) -> str:
    usage = row.usage
    total = (
        usage.input_tokens
        + usage.output_tokens
        + usage.cache_read_tokens
        + usage.cache_write_tokens
    )
    if total < 10_000:
        return f"{total:,}" if total else ""
    return f"{total / 1000:.0f}k" if total < 999_500 else f"{total / 10**6:.1f}M"


def _escaped(line: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&!#|~]|:(?=//)", lambda mark: "\\" + mark[0], cell(line).plain)
