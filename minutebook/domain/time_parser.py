"""Parses times as people type them, such as `yesterday 2pm` or `2h ago`."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo

from minutebook.domain.errors import InvalidArgument

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86_400),
}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_AMOUNT = rf"([0-9]+(?:\.[0-9]+)?|an? ) ?({'|'.join(_SECONDS)})(?![a-z])"
_SPAN = re.compile(rf"(?:{_AMOUNT},? ?(?:and )?){{1,5}}(?P<ago> ago)?")
_CLOCK = re.compile(
    r"(?:^|,? )(?:at )?([0-9]{1,2})(?=:| ?[ap]m)((?::[0-9]{2}){0,2}) ?([ap]m)?$",
)
_WEEKDAY = re.compile(r"(last )?([a-z]+)")
_DATES = (
    re.compile(r"(?P<day>[0-9]{1,2}) (?P<month>[a-z]+),? (?P<year>[0-9]{4})"),
    re.compile(r"(?P<month>[a-z]+) (?P<day>[0-9]{1,2}),? (?P<year>[0-9]{4})"),
)
_LONGEST = 64
_FORMS = "Write it as 2026-03-01, 2026-03-01T09:30+01:00, yesterday 2pm or 2h ago."


def parse(
    typed: str, now: datetime, zone: tzinfo | None = None, *, looking_back: bool = True
) -> datetime:
    """Parses a typed time, or raises `InvalidArgument`. A date alone means the start of that day.

    A time with no offset is in `zone`, or is local if `zone` is None. `10m` and `monday` could be
    past or future: they are taken as past if `looking_back`, and refused otherwise.
    """
    text = " ".join(typed[: _LONGEST + 1].lower().split())
    try:
        if len(typed) > _LONGEST or not text:
            raise ValueError
        if text == "now":
            return now
        if (span := _SPAN.fullmatch(text)) and (span["ago"] or looking_back):
            return now - timedelta(seconds=_span_seconds(text.removesuffix(" ago")))
        clock = _CLOCK.search(text)
        day = text[: clock.start()] if clock else text
        if named := _day(day, now.astimezone(zone).date(), looking_back):
            written = datetime.combine(named, _time(*clock.groups()) if clock else time())
        else:
            written = datetime.fromisoformat(_as_iso(text))
        if written.tzinfo:
            return written.astimezone(zone)
        return written.replace(tzinfo=zone) if zone else written.astimezone()
    except (ValueError, OverflowError):
        raise InvalidArgument(f"That is not a time. {_FORMS}") from None


def _span_seconds(text: str) -> float:
    amounts = re.findall(_AMOUNT, text.replace(" and ", " "))
    return sum((1 if n[0] == "a" else float(n)) * _SECONDS[unit] for n, unit in amounts)


def _day(text: str, today: date, looking_back: bool) -> date | None:
    if text in ("", "today", "yesterday"):
        return today - timedelta(days=text == "yesterday")
    if (named := _WEEKDAY.fullmatch(text)) and (named[1] or looking_back):
        days = (today.weekday() - _index_of(named[2], _WEEKDAYS)) % 7
        return today - timedelta(days=days or 7 * bool(named[1]))
    if found := next(filter(None, (it.fullmatch(text) for it in _DATES)), None):
        return date(int(found["year"]), _index_of(found["month"], _MONTHS) + 1, int(found["day"]))
    with suppress(ValueError):
        return date.fromisoformat(text)
    return None


def _index_of(word: str, names: tuple[str, ...]) -> int:
    """The index of the name that starts with `word`, which needs at least three letters."""
    return [len(word) >= 3 and name.startswith(word) for name in names].index(True)


def _time(hour: str, rest: str, half: str | None) -> time:
    if half and not 1 <= int(hour) <= 12:
        raise ValueError
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return time.fromisoformat(f"{hours:02}{rest}")


def _as_iso(text: str) -> str:
    """Normalises to ISO 8601: a one-digit hour, `UTC`, or a `+` that a URL turned into a space."""
    text = re.sub(r"(?<=[0-9]{2}[t ])([0-9])(?=:)", r"0\1", text.replace(" at ", " "), count=1)
    text = re.sub(r" ?(utc|z)$", "+00:00", text)
    return re.sub(r"(:[0-9.]+) \+?(?=[0-9]{2}:?[0-9]{2}$)", r"\1+", text).replace(" -", "-").upper()
