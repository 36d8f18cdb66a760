"""Parses the times in a tool's arguments."""

from datetime import UTC, datetime, tzinfo

from minutebook.domain import errors, time_parser

FORMS = "ISO 8601, a date, 'yesterday 14:00' or '2h ago'"


def instant(
    field: str, typed: str | None, zone: tzinfo | None = None, now: datetime | None = None
) -> datetime | None:
    """Parse a time. Without an offset it is in `zone`, or else local. Errors name `field`."""
    try:
        return time_parser.parse(typed, now or datetime.now(UTC), zone) if typed else None
    except errors.InvalidArgument as error:
        raise errors.InvalidArgument(f"{field}: {error}", field=field) from None
