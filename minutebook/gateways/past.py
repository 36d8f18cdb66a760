"""Which version of a stream a query asks for."""

from typing import TypeVar

from minutebook.domain import errors
from minutebook.domain.aggregates import Aggregate
from minutebook.domain.session.lifecycle import existing_version
from minutebook.domain.values import to_micros
from minutebook.store.log import Log
from minutebook.wire.models import AtVersion

A = TypeVar("A", bound=Aggregate)


def version_of(log: Log, state: Aggregate, query: AtVersion) -> int:
    version = query.at_version
    if query.at_time and version is not None:
        raise errors.InvalidArgument("Give at_version or at_time, not both.", field="at_time")
    if query.at_time:
        version = log.recorder.version_at(state.id, micros=to_micros(query.at_time))
        if version == 0:
            raise errors.VersionNotFound("Nothing of it had been recorded by then.")
    return existing_version(state.version, version)


def as_of(log: Log, state: A, query: AtVersion) -> A:
    return log.as_of(state, version_of(log, state, query))
