"""What the state of a proposal, a memory, an attempt and a service all have."""

from datetime import datetime
from typing import Any, ClassVar, Self

from minutebook.domain.errors import MinutebookError
from minutebook.domain.events import Event, Facts
from minutebook.domain.privacy.erasure import OtherKeyDestroyed
from minutebook.domain.values import Model


class Stream(Model):
    begins_with: ClassVar[type[Facts]]
    missing: ClassVar[type[MinutebookError]]
    shape: ClassVar[str]
    """Change it when the fields or the fold change, and snapshots are redone."""

    id: str
    tenant: str
    owner: str
    created_at: datetime
    position: int
    version: int = 1
    deleted: bool = False
    key_destroyed: bool = False

    @classmethod
    def begun(cls, event: Event) -> Self:
        header = {"tenant": event.tenant, "owner": event.owner, "position": event.position}
        header |= {"id": event.stream_id, "created_at": event.recorded_at}
        return cls.model_validate(header | cls.changes(None, event))

    def after(self, event: Event) -> Self:
        gone = isinstance(event.facts, OtherKeyDestroyed)
        own = {"key_destroyed": True} if gone else self.changes(self, event)
        return self.changed(own | {"version": event.version, "position": event.position})

    @classmethod
    def changes(cls, before: Any, event: Event) -> dict[str, Any]:
        """The fields that an event sets. It never refuses."""
        raise NotImplementedError
