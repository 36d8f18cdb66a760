"""The dates of a legal matter, and the event that signs its export."""

from datetime import datetime
from typing import NamedTuple

from minutebook.domain.errors import InvalidArgument
from minutebook.domain.events import AccessRole, Facts


class Period(NamedTuple):
    """`since` is included and `until` is not. None leaves that end open."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def checked(cls, since: datetime | None, until: datetime | None) -> "Period":
        if since and until and since >= until:
            raise InvalidArgument(
                "until: must be later than since. It is not included, so for one whole day give "
                "the next day.",
                field="until",
            )
        return cls(since, until)

    @property
    def is_bounded(self) -> bool:
        return bool(self.since or self.until)

    def includes(self, time: datetime) -> bool:
        return not (self.since and time < self.since) and not (self.until and time >= self.until)


class MatterExported(Facts):
    """The actor exported a legal matter. A checkpoint that covers this event signs its manifest.

    The manifest has random bytes in it, so its hash confirms no guess about what was exported. This
    event is alone in its stream, which has no key.
    """

    type = "matter.exported"

    manifest_sha256: str
    role: AccessRole
