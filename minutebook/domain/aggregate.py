"""The base class of every aggregate: a stream's state, folded from its events' headers and facts.

The log, the snapshots and the executor use an aggregate only through this class.
"""

from datetime import datetime
from typing import Any, ClassVar, Self

from minutebook.domain.errors import MinutebookError, VersionConflict
from minutebook.domain.events import Event, Facts
from minutebook.domain.values import Model


class OtherKeyDestroyed(Facts):
    """The key of a stream other than a session was destroyed, which erases its content."""

    type = "key.destroyed"

    erasure: str | None = None


class Aggregate(Model):
    begins_with: ClassVar[type[Facts]]
    """The type of the stream's first event."""
    missing: ClassVar[type[MinutebookError]]
    """The error raised if the aggregate does not exist, is deleted, or is someone else's."""
    erased: ClassVar[type[MinutebookError] | None] = None
    """The error raised if the aggregate's key was destroyed. None means `missing`."""
    shape: ClassVar[str]
    """The snapshots' format, as NAME/NUMBER. Raise NUMBER when the fields or the fold change."""

    id: str
    tenant: str
    owner: str
    created_at: datetime
    position: int
    version: int = 1
    deleted: bool = False
    key_destroyed: bool = False

    def check_version(self, expected: int | None) -> None:
        """Refuses a command that expected another version. None accepts any version."""
        if expected not in (None, self.version):
            raise VersionConflict(expected_version=expected, current_version=self.version)

    @classmethod
    def begun(cls, event: Event) -> Self:
        """The state after the stream's first event."""
        header = {"tenant": event.tenant, "owner": event.owner, "position": event.position}
        header |= {"id": event.stream_id, "created_at": event.recorded_at}
        return cls.model_validate(header | cls.changes(None, event))

    def after(self, event: Event) -> Self:
        """The state after the stream's next event."""
        gone = isinstance(event.facts, OtherKeyDestroyed)
        own = {"key_destroyed": True} if gone else self.changes(self, event)
        return self.changed(own | {"version": event.version, "position": event.position})

    @classmethod
    def fold(cls, state: Self | None, event: Event) -> Self | None:
        """The state after any event. It is None for a stream that is not of this type."""
        if state is not None:
            return state.after(event)
        return cls.begun(event) if isinstance(event.facts, cls.begins_with) else None

    @classmethod
    def changes(cls, before: Any, event: Event) -> dict[str, Any]:
        """The fields that an event sets. `before` is None for the first event.

        It never refuses an event, because today's rules must not break yesterday's history.
        """
        raise NotImplementedError
