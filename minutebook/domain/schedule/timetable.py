"""The instants at which a cron expression fires in a time zone."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from minutebook.domain.errors import InvalidArgument

_SHORTHAND = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_SAMPLED_GAPS, _SAMPLED_TIME = 1500, timedelta(days=400)


def tidy(cron: str) -> str:
    """As it is stored: spelled out, with single spaces."""
    cron = " ".join(cron.split()).upper()
    return _SHORTHAND.get(cron.lower(), cron)


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidArgument(
            "timezone: no such IANA zone; write it like Europe/Berlin or UTC.", field="timezone"
        ) from None


def slots(cron: str, timezone: str, after: datetime) -> Iterator[datetime]:
    """In UTC, strictly after `after`.

    A time of day fires once on the days when clocks change: at its first occurrence if it is
    repeated, and at the end of the gap if it is left out. Other expressions follow real time.
    """
    tz, fields = zone(timezone), tidy(cron).split()
    if len(fields) not in (5, 6) or not tidy(cron).isascii():
        raise InvalidArgument(
            "cron: give five fields, as in '30 9 * * MON-FRI', or six with seconds first.",
            field="cron",
        )
    by_the_wall = not (fields[-5].startswith("*") or fields[-4].startswith("*"))
    try:
        local = after.astimezone(tz)
        # The library has this rule only for five fields, and repeats a time if begun in the fold.
        for slot in CronSim(" ".join(fields), local.replace(tzinfo=None) if by_the_wall else local):
            if (
                instant := _first_instant(slot, tz) if by_the_wall else slot.astimezone(UTC)
            ) > after:
                yield (after := instant)
    except CronSimError as error:
        raise InvalidArgument(f"cron: {str(error).lower()}.", field="cron") from None
    except (OverflowError, ValueError):
        return  # Past the year 9999.


def first_slot(cron: str, timezone: str, after: datetime, floor_seconds: int = 0) -> datetime:
    """Refuses an expression that never fires, or that fires more often than the floor allows."""
    if (first := next(slots(cron, timezone, after), None)) is None:
        raise InvalidArgument("cron: that date never comes.", field="cron")
    # In UTC, since a change of the clocks shortens one gap and not the cadence.
    for earlier, later in islice(pairwise(slots(cron, "UTC", after)), _SAMPLED_GAPS):
        if (gap := (later - earlier).total_seconds()) < floor_seconds:
            raise InvalidArgument(
                f"cron: it fires {gap:.0f} s apart, and the server's schedule_floor_seconds is "
                f"{floor_seconds}.",
                field="cron",
            )
        if not floor_seconds or later - after > _SAMPLED_TIME:
            break
    return first


def _first_instant(wall: datetime, tz: ZoneInfo) -> datetime:
    while (instant := wall.replace(tzinfo=tz, fold=0).astimezone(UTC)).astimezone(tz).replace(
        tzinfo=None
    ) != wall:
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return instant
