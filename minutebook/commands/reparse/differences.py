"""The events that make a stored session equal to its remapping."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from minutebook.api.reparse import Reparsed
from minutebook.commands.reparse.remapping import Remapping
from minutebook.commands.reparse.stored import Item, Stored, steps_of
from minutebook.domain.counting.attribution import COUNTS, Attribution, Place, start_of
from minutebook.domain.counting.tally import NO_USAGE
from minutebook.domain.events import Change, Content, Event, Facts
from minutebook.domain.messages import Usage
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.session import events as e
from minutebook.domain.session import reparse as r
from minutebook.domain.session.state import Session

_REPORTED = ("responses_corrected", "input_tokens", "output_tokens", "tool_calls", "runs")
_VERSIONS = ("first_prompt", "first_spoken", "last_spoken")


class _Response(NamedTuple):
    id: str
    place: Place
    usage: Usage
    version: int
    """The version of the report that first counted it, as its attribution knows that."""


class Differences:
    """`changes` are to be appended, and `report` describes them."""

    def __init__(
        self, stored: Stored, new: Remapping, project: str | None, naming: OwnerNameHasher
    ) -> None:
        """`project` is the name that the session's project should have, if that may change."""
        self._stored, self._new, self._naming = stored, new, naming
        self._old = Attribution()
        for version, event in stored.events.items():
            self._old.add(event.facts, version, event.happened_at)
        self._totals: Counter[str] = Counter()
        self.changes = [*new.revised, *self._usage(), *self._counts(), *self._links()]
        session, summary = stored.session, self._summary()
        is_reordered = list(map(_comparable, new.history)) != list(map(_comparable, stored.history))
        self.is_reordered = is_reordered
        project = project if project and naming.name(project) != session.origin.project else None
        if self.changes or is_reordered or project or summary != _summary_of(session):
            self.changes.append(self._reparsed(summary, project, is_reordered))
        self.report = Reparsed(
            session_id=session.id,
            status="corrected" if self.changes else "unchanged",
            history_changed=is_reordered,
            title_changed=self._title_id(summary.title) != self._title_id(session.title),
            project_changed=bool(project),
        ).changed(self._message_counts() | {name: self._totals[name] for name in _REPORTED})

    def _usage(self) -> Iterator[Change]:
        old, new = self._responses(self._old), self._responses(self._new.attribution)
        for key in old | new:
            was, now = old.get(key), new.get(key)
            # No event can say that a response has no model, so then any model is right.
            stays = was and now and now.place in (was.place, was.place._replace(model=""))
            if was and now and stays and was.usage == now.usage:
                continue
            self._totals["responses_corrected"] += 1
            for name in ("input_tokens", "output_tokens"):
                before, after = (getattr(it and it.usage, name, 0) or 0 for it in (was, now))
                self._totals[name] += after - before
            if was:
                yield self._correction(was, now if stays else None)
            if now and not stays:
                first = self._new.others[-now.version]
                fields = self._amounts(now) | {"model": now.place.model or None}
                content = self._names(now.place.model)
                yield replace(first, facts=first.facts.changed(fields), content=content)

    def _responses(self, attribution: Attribution) -> dict[str, _Response]:
        """The responses that count in the end. One with no id is known by its record instead."""
        found: dict[str, _Response] = {}
        for place, id_, usage, _, version in attribution.spent:
            first = found.pop(id_, None)
            if usage is not None:
                found[id_] = _Response(id_, place, usage, first.version if first else version)
        by_key = {}
        for response in found.values():
            source = self._facts(response.version).source
            is_nameless = response.id.startswith("@") and source
            by_key[source.record or response.id if is_nameless else response.id] = response
        return by_key

    def _facts(self, version: int) -> Any:
        return (
            self._new.others[-version].facts if version < 0 else self._stored.events[version].facts
        )

    def _amounts(self, response: _Response) -> dict[str, Any]:
        known = self._new.counts.reported.get((self._stored.session.id, response.id))
        whole = known.usage if known and known.usage != response.usage else None
        tally = self._facts(response.version).tally
        return {"usage": response.usage, "reported": whole, "tally": tally}

    def _correction(self, was: _Response, now: _Response | None) -> Change:
        """Corrects a response's usage, or else withdraws it."""
        change = withdrawal(self._stored.events[was.version], was.id, was.usage)
        if now:
            change.facts = change.facts.changed(self._amounts(now) | {"withdrawn": False})
        return change

    def _counts(self) -> Iterator[Change]:
        old, new = self._old.counts, self._new.attribution.counts
        for place in sorted(old.keys() | new.keys()):
            added: dict[str, Any] = {name: new[place][name] - old[place][name] for name in COUNTS}
            if any(added.values()):
                self._totals.update(added)
                facts = r.CountsCorrected(
                    model=place.model or None, tool=place.tool or None, **added
                )
                yield Change(facts, self._names(place.model, place.tool), start_of(place.quarter))

    def _links(self) -> Iterator[Change]:
        def link(facts: Facts) -> object:
            return isinstance(facts, e.SubagentLinked) and (facts.call_id, facts.child_key)

        had = {False, *(link(event.facts) for event in self._stored.events.values())}
        return (it for it in self._new.others.values() if link(it.facts) not in had)

    def _summary(self) -> r.Summary:
        new, old = self._new, self._stored.session
        summary = _summary_of(new.session)
        fields: dict[str, Any] = {it: new.versions.get(vars(summary)[it]) for it in _VERSIONS}
        if summary.title and summary.title.stream_id == old.id:
            version = summary.title.version
            version = new.versions.get(version) or self._title_version(new.others[version])
            fields["title"] = e.EventRef(stream_id=old.id, version=version)
        return summary.changed(fields)

    def _title_version(self, title: Change) -> int:
        """The version of the event that gives this title, which is appended if need be."""
        stored = self._stored
        for version, details in reversed(stored.details.items()):
            if (
                stored.events[version].facts == title.facts
                and details.title == vars(title.content)["title"]
            ):
                return version
        self.changes.append(title)
        return stored.session.version + len(self.changes)

    def _title_id(self, title: e.EventRef | None) -> object:
        """What tells titles apart. A prompt that is revised still gives the same title."""
        facts = self._message(title.version) if title else None
        return facts.message_id if facts else title

    def _message(self, version: int) -> e.MessageFacts | None:
        event, after = self._stored.events.get(version), version - self._stored.session.version
        facts = event.facts if event else self.changes[after - 1].facts
        return facts if isinstance(facts, e.MessageFacts) else None

    def _message_counts(self) -> dict[str, int]:
        old, new = (
            {item.version for item in history if not item.is_rewind}
            for history in (self._stored.history, self._new.history)
        )
        gone, come = (
            Counter(it.message_id for it in map(self._message, versions) if it)
            for versions in (old - new, new - old)
        )
        return {
            "messages_added": (come - gone).total(),
            "messages_revised": (come & gone).total(),
            "messages_removed": (gone - come).total(),
        }

    def _reparsed(self, summary: r.Summary, project: str | None, is_reordered: bool) -> Change:
        stored, new = self._stored, self._new
        facts = r.SessionReparsed(
            summary=summary, project=self._naming.name(project or ""), model=new.session.model
        )
        if is_reordered:
            first = stored.session.version + 1
            versions = [*stored.message_versions, *range(first, first + len(new.revised))]
            placed = {item.version for item in new.history}
            replaced = sorted(set(versions) - placed - stored.replaced - stored.superseded)
            facts = facts.changed(
                {"history": steps_of(new.history, versions), "replaced": replaced}
            )
        names = self._names(new.session.model or "")
        spelled = (self._naming.spelled(project or "") or {}) | ((names and names.names) or {})
        return Change(facts, Content(names=spelled) if spelled else None)

    def _names(self, *facts: str) -> Content | None:
        names = {fact: self._new.named[fact] for fact in facts if fact in self._new.named}
        return Content(names=names) if names else None


def withdrawal(first: Event, response: str, usage: Usage) -> Change:
    """Takes back a response's `usage`, at the time of the event that first counted it."""
    zeros = NO_USAGE.changed({name: 0 for name, it in vars(usage).items() if it is not None})
    source = first.facts_as(e.SessionFacts).source
    facts = e.UsageCorrected(
        source=source, response=response, previous=usage, usage=zeros, withdrawn=True
    )
    return Change(facts, occurred_at=first.happened_at)


def _summary_of(session: Session) -> r.Summary:
    return r.Summary(**{name: getattr(session, name) for name in r.Summary.model_fields})


def _comparable(item: Item) -> Item:
    return item._replace(version=0) if item.is_rewind else item
