"""The client's method that exports a legal matter."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from minutebook.api.matter_files import Criteria, Manifest
from minutebook.api.matters import SELECT_MATTER
from minutebook.client.handwritten.base import Calls
from minutebook.client.matters.folder import check_unused, drafted
from minutebook.domain import errors, time_parser
from minutebook.domain.schedules import timetable

if TYPE_CHECKING:
    from minutebook.client.asynchronous import AsyncClient


class ExportedMatter(NamedTuple):
    manifest: Manifest
    formerly_labelled: list[str]
    """The ids of the sessions that were left out only because their labels were replaced."""


class MatterCalls(Calls):
    async def export_matter(
        self,
        folder: str | os.PathLike[str],
        *,
        people: Sequence[str] = (),
        labels: Mapping[str, str] | None = None,
        former_labels: bool = False,
        text: str = "",
        since: date | str | None = None,
        until: date | str | None = None,
        timezone: str = "UTC",
        owner: str | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> ExportedMatter:
        """Write pages, JSON lines, bundles and a signed manifest into a new or empty folder.

        The criteria are those of `select_matter`, and at least one is needed. Only messages from
        `since` and before `until` are written. `timezone` is the zone of the pages, and of a date
        or a time that has none. `progress` is given the sessions done and their total.
        """
        from minutebook.client.matters.export import MatterExport  # Jinja is slow to import.

        zone, people = timetable.zone(timezone), [people] if isinstance(people, str) else people
        if not (people or labels or text or since or until or owner):
            raise errors.InvalidArgument(
                "Select the matter by person, label, search or dates. To export the whole tenant, "
                "give '*' as the owner."
            )
        check_unused(Path(folder))
        asked = {"labels": dict(labels or {}), "former_labels": former_labels, "text": text}
        dates = {"since": _instant(since, zone), "until": _instant(until, zone)}
        matter = await self._query(SELECT_MATTER, owner=owner, people=people, **asked, **dates)
        criteria = Criteria.model_validate(
            {"people": matter.people_names, "timezone": timezone, **asked, **dates}
        )
        with drafted(Path(folder)) as draft:
            export = MatterExport(cast("AsyncClient", self), draft, criteria, zone)
            manifest = await export.write(matter, progress or (lambda _done, _total: None))
        return ExportedMatter(manifest, matter.formerly_labelled)


def _instant(given: date | str | None, zone: tzinfo) -> datetime | None:
    if given is None:
        return None
    typed = given if isinstance(given, str) else given.isoformat()
    return time_parser.parse(typed, datetime.now(UTC), zone)
