"""Renders schedules and their fires as text. Times are in the schedule's zone."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from rich.cells import cell_len
from rich.text import Text

from minutebook.api.schedules import Fire, Schedule
from minutebook.cli.output.render import state_of
from minutebook.cli.output.terminal import SHORT_ID, cell, counted, escape_controls
from minutebook.domain.errors import InvalidArgument
from minutebook.domain.schedules.timetable import zone

_NAME_COLUMNS = 32


def schedules(rows: Sequence[Schedule]) -> Text:
    def cells(row: Schedule) -> list[str]:
        name = cell(row.name)
        name.truncate(_NAME_COLUMNS, overflow="ellipsis")
        due = _time(row.next_at, row) or "-"
        return [row.id[:SHORT_ID], name.plain, state_of(row), due, row.cron or "once"]

    return _table(["ID", "NAME", "STATE", "NEXT", "CRON"], [cells(row) for row in rows])


def schedule(row: Schedule) -> Text:
    choices = row.choices
    bounds = choices.limits.model_dump(exclude_none=True) if choices.limits else {}
    fields = {
        "id": f"{row.id}, version {row.version}",
        "state": state_of(row) + f", {counted(row.running, 'fire')} going" * bool(row.running),
        "when": f"{row.cron} in {row.timezone}" if row.cron else f"once, {_time(row.at, row)}",
        "next": _time(row.next_at, row),
        "fires": f"{row.fires} of {row.max_fires}" if row.max_fires else str(row.fires),
        "harness": choices.harness,
        "workspace": choices.workspace,
        "mode": choices.mode,
        "model": choices.model,
        "effort": choices.reasoning_effort,
        "limits": " ".join(f"{name}={amount}" for name, amount in bounds.items()),
        "timeout": row.timeout_seconds and f"{row.timeout_seconds} s",
        "misfire": row.misfire,
        "overlap": "allowed" if row.overlap else "skipped",
        "retries": row.retries and f"{row.retries}, the first after {row.retry_seconds} s",
        "carries": row.carry_result and "the last answer",
        "origin": row.origin_session_id,
    }
    return _sheet(row.name, fields) + Text(f"\n\n{escape_controls(row.prompt)}")


def fires(rows: Sequence[Fire], of: Schedule) -> Text:
    cells = [
        [str(it.number), _time(it.slot, of), it.state, (it.session_id or "-")[:SHORT_ID], _why(it)]
        for it in rows
    ]
    return _table(["N", "SLOT", "STATE", "SESSION", "WHY"], cells)


def fire(row: Fire, of: Schedule) -> Text:
    fields = {
        "state": row.state,
        "why": _why(row),
        "slot": _time(row.slot, of),
        "last slot": row.slots > 1 and _time(row.last_slot, of),
        "recorded": _time(row.recorded_at, of),
        "ended": _time(row.ended_at, of),
        "session": row.session_id,
    }
    return _sheet(f"{of.name}, number {row.number}", fields)


def _why(row: Fire) -> str:
    several = row.slots > 1 and counted(row.slots, "slot")
    notes = (row.cause, row.reason, several, row.stop_reason, row.delivered and "delivered")
    return ", ".join(note for note in notes if note)


def _time(instant: datetime | None, of: Schedule) -> str:
    if instant is None:
        return ""
    try:
        return f"{instant.astimezone(zone(of.timezone)):%Y-%m-%d %H:%M:%S %Z}"
    except (InvalidArgument, OverflowError):  # The server may know zones that are unknown here.
        return instant.isoformat()


def _sheet(title: str, fields: Mapping[str, object]) -> Text:
    lines = [Text(cell(title).plain, "bold")]
    for name, value in fields.items():
        if value:
            lines.append(Text.assemble((f"{name:<11}", "dim"), cell(str(value)).plain))
    return Text("\n").join(lines)


def _table(heading: list[str], rows: list[list[str]]) -> Text:
    plain = [[cell(value).plain for value in row] for row in (heading, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*plain, strict=True)]
    lines: list[Text] = []
    for row in plain:
        padded = (it + " " * (width - cell_len(it)) for it, width in zip(row, widths, strict=True))
        lines.append(Text("  ".join(padded).rstrip(), "" if lines else "bold"))
    return Text("\n").join(lines)
