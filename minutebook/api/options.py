"""The keyword arguments of the client's methods, and how they become requests."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any, TypedDict, TypeVar, cast

from pydantic import ValidationError

from minutebook.api.base import AtPosition
from minutebook.api.sessions import Archived
from minutebook.domain import time_parser
from minutebook.domain.entries import Entry
from minutebook.domain.memory.events import MemoryKind
from minutebook.domain.runs.choices import Mode, RunLimits
from minutebook.domain.services.commands import ContextChoice
from minutebook.domain.services.events import Routing
from minutebook.domain.session.commands import ForkPoint
from minutebook.domain.session.events import Kind
from minutebook.domain.session.state import State
from minutebook.domain.session.views import View
from minutebook.domain.values import Model, refusal

M = TypeVar("M", bound=Model)
Given = TypeVar("Given", bound=Mapping[str, Any])
EntryLike = Entry | Mapping[str, Any]
"""An entry, or a mapping of its fields. A mapping with no `type` is a message."""
TYPED_TIMES = ("at_time", "since", "until")
"""The request fields that also accept a time as people type it, such as `2h ago`."""


class Past(TypedDict, total=False):
    """Selects a point in the past. A time may be a local-time string, such as `2h ago`."""

    at_position: int | None
    at_time: datetime | str | None


class Once(TypedDict, total=False):
    """The client generates an `idempotency_key` for each call unless one is given."""

    idempotency_key: str | None
    trace_id: str | None


class Checked(Once, total=False):
    expected_version: int | None


class Appending(Checked, total=False):
    lease: int | None


class OfRun(Checked, total=False):
    """With `run_id`, the call fails with `stale_run_control` unless it would act on that run."""

    run_id: str | None


class Choosing(TypedDict, total=False):
    """An option that is absent or None is unchanged, and an empty one is cleared."""

    harness: str | None
    workspace: str | None
    mode: Mode | None
    model: str | None
    reasoning_effort: str | None
    limits: RunLimits | Mapping[str, int] | None


class Prompting(Choosing, Checked, total=False):
    pass


class Proposing(Once, total=False):
    """Without a `project`, the proposal is for the person's own memory."""

    project: str | None
    note: str | None
    owner: str | None


class Reflecting(Once, total=False):
    harness: str | None
    model: str | None
    reasoning_effort: str | None
    limits: RunLimits | Mapping[str, int] | None


class OfKey(TypedDict, total=False):
    """An empty `project` means the person's own memory, and an absent one means every project."""

    project: str | None
    kind: MemoryKind | None
    owner: str | None


class Revising(OfKey, Once, total=False):
    pass


class ServiceTerms(Choosing, Once, total=False):
    """If `context` is a session's id, that session's whole current context is used."""

    instruction: str | None
    context: str | ContextChoice | Mapping[str, Any] | None
    mcp_servers: Sequence[str] | None
    routing: Routing | None
    approval_seconds: int | None
    api: bool | None
    callers: Sequence[str] | None
    paused: bool | None


class ServiceChanges(ServiceTerms, Checked, total=False):
    name: str | None


class NewSession(Once, total=False):
    key: str | None
    kind: Kind | None
    parent_id: str | None
    parent_key: str | None
    spawn_call_id: str | None
    project: str | None
    runtime: str | None
    harness: str | None
    harness_session_id: str | None
    provider: str | None
    model: str | None
    reasoning_effort: str | None
    labels: Mapping[str, str] | None
    meta: str | None
    occurred_at: datetime | None
    owner: str | None
    resumed_from: ForkPoint | None


class Changes(Checked, total=False):
    """An option that is absent or None is unchanged, and an empty one is cleared."""

    title: str | None
    archived: bool | None
    labels: Mapping[str, str] | None
    meta: str | None


class AsOf(Past, total=False):
    at_version: int | None


class Viewing(AsOf, total=False):
    export: bool
    view: View
    originals: bool


class Paging(TypedDict, total=False):
    page_size: int | None
    page_token: str | None


class TranscriptPaging(Viewing, Paging, total=False):
    backward: bool


class Filters(Past, total=False):
    owner: str | None
    kinds: Sequence[Kind] | None
    states: Sequence[State] | None
    harness: str | None
    model: str | None
    project: str | None
    labels: Mapping[str, str] | None
    parent_id: str | None
    since: datetime | str | None
    until: datetime | str | None
    archived: Archived | None
    tool: str | None
    failed_tool: str | None
    stop_reason: str | None
    trace_id: str | None
    id_prefix: str | None
    service_id: str | None
    given: str | None


class UsageQuery(TypedDict, total=False):
    """Days are dates or YYYY-MM-DD, in `timezone` or else UTC. `until` is not included."""

    by: Sequence[str] | None
    month: str | None
    group: str | None
    aliases: bool | None
    since: date | str | None
    until: date | str | None
    day: date | str | None
    timezone: str | None
    project: str | None
    model: str | None
    harness: str | None
    owner: str | None
    tool: str | None


class UsagePaging(UsageQuery, Paging, total=False):
    pass


def with_choices(options: Mapping[str, Any]) -> dict[str, Any]:
    """Moves the options that `Choosing` declares into the request's `choices` field."""
    chosen = {k: v for k, v in options.items() if k in Choosing.__annotations__ and v is not None}
    rest = {k: v for k, v in options.items() if k not in Choosing.__annotations__}
    return rest | {"choices": chosen or None}


def with_instants(options: Given) -> Given:
    """Parses times given as strings. Do this once, so that every page is as of the same instant."""
    typed = {name: options[name] for name in TYPED_TIMES if isinstance(options.get(name), str)}
    now = datetime.now(UTC)
    return cast(
        "Given", {**options, **{name: time_parser.parse(it, now) for name, it in typed.items()}}
    )


def request(model: type[M], /, **fields: Any) -> M:
    """Builds a request, or raises `InvalidArgument`. A field that is None gets its default."""
    if issubclass(model, AtPosition):
        fields = with_instants(fields)
    try:
        return model.model_validate({name: v for name, v in fields.items() if v is not None})
    except ValidationError as error:
        raise refusal(error) from None
