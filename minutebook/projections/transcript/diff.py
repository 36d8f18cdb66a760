"""Two histories compared turn by turn."""

from collections.abc import Iterator
from itertools import takewhile, zip_longest
from operator import eq

from minutebook.api import debugging as w
from minutebook.domain import limits
from minutebook.projections.transcript.turns import Turn

_BEFORE_CHARS, _EXCERPT_CHARS = 40, 240


def compare(left: Iterator[Turn], right: Iterator[Turn]) -> w.Differences:
    """Compare the turns, keeping in memory only the current pair and the first few that differ."""
    first: dict[w.Aspect, w.Divergence] = {}
    shown: list[w.TurnDiff] = []
    same = differing = 0
    for one, other in _aligned(left, right):
        number = next(it.number for it in (one, other) if it)
        sides = {name: (_value(one, name), _value(other, name)) for name in w.ASPECTS}
        aspects = [name for name, (a, b) in sides.items() if a != b]
        # A turn 0 on only one side may be just a harness's preamble, which is not a difference.
        if not aspects and (number == 0 or (one and other)):
            same += number > 0 or any(a for a, _ in sides.values())
            continue
        differing += 1
        for name in aspects:
            if name not in first:
                first[name] = _divergence(name, number, *sides[name])
        if len(shown) < limits.DIFF_TURNS.value:
            shown.append(
                w.TurnDiff(turn=number, aspects=aspects, left=_row(one), right=_row(other))
            )
    return w.Differences(
        first=list(first.values()), turns=shown, same_turns=same, differing_turns=differing
    )


def _aligned(
    left: Iterator[Turn], right: Iterator[Turn]
) -> Iterator[tuple[Turn | None, Turn | None]]:
    """Pair the turns by number, allowing for a turn 0 that only one side has."""
    one, other = next(left, None), next(right, None)
    if one and other and one.number != other.number:
        yield (one, None) if one.number < other.number else (None, other)
        one, other = (
            (next(left, None), other) if one.number < other.number else (one, next(right, None))
        )
    if one or other:
        yield one, other
        yield from zip_longest(left, right)


def _value(turn: Turn | None, aspect: w.Aspect) -> list[str]:
    if turn is None:
        return []
    if aspect == "usage":
        spent = [f"{name} {amount}" for name, amount in vars(turn.usage).items() if amount]
        return [", ".join(spent)] if spent else []
    value: str | list[str] = getattr(turn, aspect)
    return [*filter(None, [value])] if isinstance(value, str) else value


def _divergence(aspect: w.Aspect, turn: int, left: list[str], right: list[str]) -> w.Divergence:
    """Excerpt the first item that differs, from a little before the first differing character."""
    one, other = next(pair for pair in zip_longest(left, right) if pair[0] != pair[1])
    alike = sum(1 for _ in takewhile(bool, map(eq, one or "", other or "")))
    start = 0 if aspect == "usage" else max(alike - _BEFORE_CHARS, 0)

    def excerpt(text: str | None) -> str | None:
        return text and "…" * bool(start) + _cut(text[start:], _EXCERPT_CHARS)

    return w.Divergence(aspect=aspect, turn=turn, left=excerpt(one), right=excerpt(other))


def _row(turn: Turn | None) -> w.TurnSide | None:
    if turn is None:
        return None
    most = limits.DIFF_CHARS.value
    calls = [f"{tool} {given}" for tool, given in zip(turn.tools, turn.arguments, strict=True)]
    return w.TurnSide(
        session_id=turn.first.session_id,
        version=turn.first.version,
        prompt=_cut(turn.prompt, most),
        text=_cut(turn.text, most),
        calls=_cut("\n".join(_cut(call, _EXCERPT_CHARS) for call in calls), most),
        results=_cut("\n".join(_cut(it, _EXCERPT_CHARS) for it in turn.results), most),
        verdicts=_cut(", ".join(turn.verdicts), _EXCERPT_CHARS),
        usage=turn.usage,
        erased=any(message.erased for message in (*turn.prompts, *turn.rest)),
    )


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
