"""Sessions, messages, hits and events as people read them."""

import re
from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from minutebook.cli.terminal import cell, console, counted, inert, local
from minutebook.domain import messages as p
from minutebook.wire.models import EventRecord, Message, SearchHit, SessionRow

SHORT_ID = 8
_FOLDED_LINES = 6
_FOLDED_CHARS = 600
_ROLE_STYLES = {"user": "bold green", "assistant": "bold blue", "tool": "bold yellow"}
_MARKS = ("injected", "inherited", "abandoned", "compacted", "streaming", "erased")
_NOT_SHOWN = (
    "source",
    "parent_id",
    "message_id",
    "visibility",
    "key",
    "parent_key",
    "labels",
    "response",
)


def sessions(rows: Sequence[SessionRow]) -> Table:
    """Columns give way to the title as the terminal narrows."""
    columns = {
        "ID": [row.id[:SHORT_ID] for row in rows],
        "UPDATED": [local(row.updated_at) for row in rows],
        "HARNESS": [cell(row.harness).plain[:16] for row in rows],
        "STATE": ["archived" if row.archived else row.state for row in rows],
        "MSGS": [str(row.message_count) for row in rows],
        "TOOLS": [str(row.tool_call_count) for row in rows],
        "TOKENS": [_tokens(row) for row in rows],
    }
    widths = {name: max(map(len, [name, *values])) for name, values in columns.items()}
    for name in ("TOOLS", "STATE", "TOKENS", "HARNESS"):
        if console().width - sum(widths.values()) - 2 * len(widths) < 30:
            del widths[name]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for name in widths:
        numeric = name in ("MSGS", "TOOLS", "TOKENS")
        table.add_column(
            name, justify="right" if numeric else "left", style="cyan" if name == "ID" else ""
        )
    room = console().width - sum(widths.values()) - 2 * len(widths)
    table.add_column("TITLE", no_wrap=True, max_width=max(room, 10))
    for index, row in enumerate(rows):
        title = cell(f"({row.relation}) " if row.relation else "", "dim")
        title = Text.assemble(title, " " if row.relation else "", cell(row.title or "(untitled)"))
        table.add_row(*(Text(columns[name][index]) for name in widths), title)
    return table


def heading(row: SessionRow) -> Text:
    about = [row.id, f"version {row.version}", row.state, row.harness, row.model, row.project]
    counts = [counted(row.message_count, "message"), counted(row.tool_call_count, "tool call")]
    if _tokens(row):
        counts.append(f"{_tokens(row)} tokens")
    if row.parent_id:
        at = f" at version {row.forked_at_version}" if row.forked_at_version else ""
        counts.append(f"{row.relation} of {row.parent_id[:SHORT_ID]}{at}")
    lines = (cell(" · ".join(filter(None, line)), "dim") for line in (about, counts))
    return Text("\n").join([cell(row.title or "(untitled)", "bold"), *lines])


def message(shown: Message, *, full: bool) -> Text:
    """Unless `full`, what a person or the model said is whole and the rest is folded."""
    lines = [
        Text.assemble(
            "\n", (_speaker(shown), _ROLE_STYLES.get(shown.role, "bold")), (_byline(shown), "dim")
        )
    ]
    for label, body, is_speech in _sections(shown):
        text = inert(body if full or is_speech else _folded(body)).strip("\n").replace("\n", "\n  ")
        style = "" if is_speech and not shown.abandoned else "dim"
        lines.append(
            Text.assemble("  ", (inert(label + " ") if label else "", "magenta"), (text, style))
        )
    return Text("\n").join(lines)


def markdown(row: SessionRow, messages: Iterator[Message]) -> Iterator[str]:
    """Every body is fenced, so that none can add a link, an image or HTML to the page."""
    yield f"# {_escaped(row.title or 'Untitled session')}\n\nSession `{row.id}`, version {row.version}.\n"
    for shown in messages:
        yield f"\n## {_speaker(shown).capitalize()}\n\n{_escaped(_byline(shown))}\n"
        for label, body, _ in _sections(shown):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", body))])
            yield f"\n{_escaped(label)}\n" if label else ""
            yield f"\n{fence}text\n{inert(body)}\n{fence}\n" if body else ""


def hit(found: SearchHit) -> Text:
    where = f"  v{found.version} {found.kind}  {local(found.occurred_at)}  "
    runs = ((inert(run.text), "bold red" if run.matched else "") for run in found.fragments)
    title = cell(found.title, "bold")
    title.truncate(max(console().width - SHORT_ID - len(where), 10), overflow="ellipsis")
    return Text.assemble(
        (found.session_id[:SHORT_ID], "cyan"), (where, "dim"), title, "\n  ", *runs
    )


def event(record: EventRecord) -> Text:
    facts = {
        name: value for name, value in record.facts.items() if value and name not in _NOT_SHOWN
    }
    content = record.content or {}
    said = [
        content.get("title"),
        content.get("text"),
        *(part.get("text") for part in content.get("parts", ())),
    ]
    line = Text.assemble(
        (f"{record.position:>6}  {local(record.recorded_at, '%H:%M:%S')}  ", "dim"),
        (f"{record.stream_id[:SHORT_ID]} ", "cyan"),
        f"v{record.version:<4} ",
        (record.type.removeprefix("session.") + "  ", "bold"),
        cell(" ".join(f"{name}={value}" for name, value in facts.items()), "dim"),
        "  ",
        cell("(erased)" if record.erased else next(filter(None, said), "")[:_FOLDED_CHARS]),
    )
    line.truncate(console().width, overflow="ellipsis")
    return line


def _speaker(shown: Message) -> str:
    return "compaction" if shown.summary else shown.role


def _byline(shown: Message) -> str:
    marks = [mark for mark in _MARKS if getattr(shown, mark)]
    about = [f"v{shown.version}", local(shown.occurred_at), shown.model, *marks]
    return "  " + cell(" · ".join(filter(None, about))).plain


def _sections(shown: Message) -> Iterator[tuple[str, str, bool]]:
    """Each part's label and body, and whether it is what a person or the model said."""
    for part in shown.parts:
        match part:
            case p.TextPart():
                yield "", part.text, shown.role in ("user", "assistant") and not shown.injected
            case p.ReasoningPart():
                yield "thinking", part.text, False
            case p.ToolCallPart():
                yield f"→ {cell(part.name).plain}", part.arguments, False
            case p.ToolResultPart():
                yield "← failed" if part.failed else "←", part.text, False
            case p.MediaPart():
                yield (
                    f"[{cell(part.media_type).plain or 'media'}, {len(part.data):,} bytes]",
                    part.uri,
                    False,
                )
            case p.OpaquePart():
                yield f"[{cell(part.kind).plain}]", part.text, False


def _folded(body: str) -> str:
    kept = "\n".join(body[:_FOLDED_CHARS].split("\n")[:_FOLDED_LINES])
    hidden = len(body.rstrip()) - len(kept)
    return (
        f"{kept} … ({counted(hidden, 'more character')}; --full shows them)" if hidden > 0 else kept
    )


def _tokens(row: SessionRow) -> str:
    usage = row.usage
    total = (
        usage.input_tokens
        + usage.output_tokens
        + usage.cache_read_tokens
        + usage.cache_write_tokens
    )
    if total < 10_000:
        return str(total or "")
    return f"{total / 1000:.0f}k" if total < 999_500 else f"{total / 10**6:.1f}M"


def _escaped(line: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&!#|~]|:(?=//)", lambda mark: "\\" + mark[0], cell(line).plain)
