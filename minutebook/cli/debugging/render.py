"""Renders session diffs and session trees as text."""

from rich.text import Text

from minutebook.api.debugging import SessionDiff, SessionTree
from minutebook.api.sessions import SessionRow
from minutebook.cli.output.render import deletion_of, joined, relation_of
from minutebook.cli.output.terminal import SHORT_ID, cell, console, counted

_SIDES = (("-", "red"), ("+", "green"))
_TURNS_LISTED = 10


def diff(found: SessionDiff) -> Text:
    lines = [
        Text.assemble((f"{sign} ", colour), _side(row))
        for (sign, colour), row in zip(_SIDES, (found.left, found.right), strict=True)
    ]
    alike, total = found.same_turns, found.same_turns + found.differing_turns
    if not found.differing_turns:
        return joined([*lines, Text(f"No difference in {counted(total, 'turn')}.")])
    lines.append(
        Text(f"{counted(total, 'turn')}: {found.differing_turns} different, {alike} alike.")
    )
    for it in found.first:
        lines += [Text(), Text(f"First difference in {it.aspect}, in turn {it.turn}", "bold")]
        for (sign, colour), text in zip(_SIDES, (it.left, it.right), strict=True):
            shown = Text("(none)", "dim") if text is None else Text(cell(text).plain)
            lines.append(Text.assemble((f"{sign} ", colour), shown))
    lines.append(Text())
    for turn in found.turns[:_TURNS_LISTED]:
        where = " ".join(
            f"{sign}v{side.version}"
            for (sign, _), side in zip(_SIDES, (turn.left, turn.right), strict=True)
            if side
        )
        what = ", ".join(turn.aspects) if turn.left and turn.right else "only on one side"
        lines.append(Text.assemble(f"turn {turn.turn}  ", (where, "dim"), f"  {what}"))
    if (rest := found.differing_turns - _TURNS_LISTED) > 0:
        lines.append(Text(f"and {rest:,} more", "dim"))
    return joined(lines)


def has_changed(found: SessionDiff) -> bool:
    """Whether more than usage differs. Caches and reasoning alone change that in every run."""
    is_one_sided = any(not (it.left and it.right) for it in found.turns)
    return is_one_sided or any(it.aspect != "usage" for it in found.first)


def tree(family: SessionTree, asked_id: str) -> Text:
    lines: list[Text] = []
    goes_on: set[int] = set()
    """The depths that need a vertical line, because a sibling follows. Rows are drawn bottom-up."""
    for node in reversed(family.nodes):
        depth, row = node.depth, node.session
        rails = "".join("│  " if level in goes_on else "   " for level in range(1, depth))
        branch = ("├─ " if depth in goes_on else "└─ ") if depth else ""
        goes_on = {level for level in goes_on if level < depth} | {depth}
        how = relation_of(row)
        how = f"{how} at v{row.forked_at_version}" if row.forked_at_version else how
        state = deletion_of(row) or row.state
        about = " · ".join(filter(None, [how, state, counted(row.message_count, "message")]))
        line = Text.assemble(
            (rails + branch, "dim"),
            (row.id[:SHORT_ID], "bold cyan" if row.id == asked_id else "cyan"),
            "* " if row.id == asked_id else "  ",
            (about, "dim"),
            "  ",
            cell(row.title or ("(erased)" if row.erased else "")),
        )
        line.truncate(console().width, overflow="ellipsis")
        lines.append(line)
    return joined(lines[::-1])


def _side(row: SessionRow) -> str:
    about = [f"{row.id[:SHORT_ID]}@{row.version}", row.harness, row.model, row.title]
    return cell(" · ".join(filter(None, about))).plain
