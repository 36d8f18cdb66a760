"""Times as people type them."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

from minutebook.domain.errors import InvalidArgument

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86_400),
}
_AMOUNT = r"([0-9]+(?:\.[0-9]+)?|an? ) ?([a-z]+)"
_AGO = re.compile(rf"(?:{_AMOUNT},? ?(?:and )?){{1,5}} ago")
_DAY = re.compile(r"(today|yesterday)?(?: ?(?:at )?([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2})?))?")
_LONGEST = 64
_FORMS = "Write it as 2026-03-01, 2026-03-01T09:30+01:00, yesterday 14:00 or 2h ago."


def parse(typed: str, now: datetime, zone: tzinfo | None = None) -> datetime:
    """Without an offset it is in `zone`, or with none is local. A day alone is its beginning."""
    text = " ".join(typed[: _LONGEST + 1].lower().split())
    try:
        if len(typed) > _LONGEST or not text:
            raise ValueError
        if text == "now":
            return now
        if _AGO.fullmatch(text):
            return now - timedelta(seconds=_span(text.removesuffix(" ago")))
        if named := _DAY.fullmatch(text):
            written = _on_a_day(now.astimezone(zone).date(), *named.groups())
        else:
            written = datetime.fromisoformat(_as_iso(text))
        if written.tzinfo:
            return written.astimezone(zone)
        return written.replace(tzinfo=zone) if zone else written.astimezone()
    except (ValueError, KeyError, OverflowError):
        raise InvalidArgument(f"That is not a time. {_FORMS}") from None


def _span(text: str) -> float:
    amounts = re.findall(_AMOUNT, text.replace(" and ", " "))
    return sum((1 if n[0] == "a" else float(n)) * _SECONDS[unit] for n, unit in amounts)


def _on_a_day(today: date, day: str | None, hour: str | None, rest: str | None) -> datetime:
    clock = time.fromisoformat(f"{int(hour):02}{rest}") if hour else time()
    return datetime.combine(today - timedelta(days=day == "yesterday"), clock)


def _as_iso(text: str) -> str:
    """Also with one digit for the hour, `UTC`, or an offset whose `+` a URL has made a space."""
    text = re.sub(r"(?<=[0-9]{2}[t ])([0-9])(?=:)", r"0\1", text.replace(" at ", " "), count=1)
    text = re.sub(r" ?(utc|z)$", "+00:00", text)
    return re.sub(r"(:[0-9.]+) \+?(?=[0-9]{2}:?[0-9]{2}$)", r"\1+", text).replace(" -", "-").upper()
