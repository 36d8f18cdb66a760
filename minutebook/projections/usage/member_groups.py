"""Says which groups a person was in when they spent something."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from minutebook.domain.counting.attribution import QUARTER, quarter_of
from minutebook.domain.identity.groups import Membership
from minutebook.domain.values import UNIX_EPOCH, to_micros

_QUARTER_MICROS = to_micros(UNIX_EPOCH + QUARTER)
_EPOCH_QUARTER = quarter_of(UNIX_EPOCH)


def micros_at(quarter: int) -> int:
    return (quarter - _EPOCH_QUARTER) * _QUARTER_MICROS


class MemberGroups:
    """Times are in microseconds."""

    def __init__(self, memberships: Iterable[Membership]) -> None:
        by_owner = defaultdict(list)
        for it in memberships:
            by_owner[it.owner].append(it)
        self._moves: dict[str, list[int]] = {}
        self._groups: dict[str, list[list[str]]] = {}
        for owner, own in by_owner.items():
            moves = sorted({time for it in own for time in (it.since, it.until) if time})
            self._moves[owner] = list(map(to_micros, moves))
            after_each = ([it.group for it in own if it.covers(time)] for time in moves)
            self._groups[owner] = [[], *after_each]

    def at(self, owner: str, micros: int) -> list[str]:
        moves = self._moves.get(owner)
        return self._groups[owner][bisect_right(moves, micros)] if moves else []

    def alike(self, quarter: int) -> list[list[str]]:
        """Sorts the owners who are in any group as a quarter begins by the groups they are in."""
        found = defaultdict(list)
        for owner in self._moves:
            if groups := self.at(owner, micros_at(quarter)):
                found[tuple(groups)].append(owner)
        return list(found.values())

    def movers(self, first: int, end: int) -> list[str]:
        """The owners whose groups are not the same in all quarters from `first` up to `end`."""
        since, until = micros_at(first), micros_at(end)
        return [
            who for who, moves in self._moves.items() if any(since < it < until for it in moves)
        ]

    def moves_within(self, quarters: int) -> set[tuple[str, int]]:
        """Cuts time into periods of so many quarters, and finds the moves that are inside one.

        Returns each such move's owner, and the number of its period.
        """
        return {
            (owner, period)
            for owner, moves in self._moves.items()
            for period, rest in (
                divmod(it - micros_at(0), quarters * _QUARTER_MICROS) for it in moves
            )
            if rest
        }
