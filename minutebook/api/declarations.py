"""How an API method is declared.

Everything else follows from the declaration: the `.proto` file, the HTTP route, authorisation,
auditing, both clients' methods and the reference. `CONTRIBUTING.md` walks through adding one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from types import EllipsisType
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from minutebook.api.access import Access
from minutebook.domain.values import Model

Request = TypeVar("Request", bound=Model)
Response = TypeVar("Response", bound=Model)
AgentGrant = Literal["one_session", "sessions", "memory", "schedules"]
"""What a run's credential is allowed to use. Each grant includes the grants before it."""


class Route(NamedTuple):
    """A method's HTTP verb and path. A name in braces is a field of the request."""

    verb: str
    path: str


GET, POST, PUT, PATCH, DELETE = (
    partial(Route, verb) for verb in ("GET", "POST", "PUT", "PATCH", "DELETE")
)


@dataclass(frozen=True)
class ClientCall:
    """A method that `make generate` adds to both clients. Each request field is an argument."""

    name: str = ""
    """By default it is the API method's name in snake case."""
    _: KW_ONLY
    positional: Sequence[str] | None = None
    """The fields that may be passed by position. By default they are the required ones."""
    gives: str | EllipsisType | None = ...
    """The reply's field to return, or None to return nothing. The default is the whole reply."""
    each: str = ""
    """The name of the list in a paged reply. If set, the method yields every page's items."""
    page_size: int = 0
    """With `each`, how many items to ask for at a time. The default is the largest page size."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Maps a field's name to its argument's name, where the two differ."""


BY_HAND: tuple[ClientCall, ...] = ()
"""Use this to generate no client method, and write one in `client/handwritten/` instead."""


@dataclass(frozen=True, eq=False)
class Method(Generic[Request, Response]):
    service: str
    name: str
    request: type[Request]
    response: type[Response]
    routes: Sequence[Route]
    doc: str
    access: Access
    target: str | None
    audits_reply: bool
    audits_request: bool
    agent_grant: AgentGrant | None
    client: Sequence[ClientCall]
    streams_replies: bool

    @property
    def path(self) -> str:
        return f"/minutebook.v1.{self.service}/{self.name}"


class TwoWayStream(NamedTuple):
    """A bidirectional gRPC stream, with no HTTP route. Each request in it calls another method."""

    service: str
    name: str
    doc: str

    @property
    def path(self) -> str:
        return f"/minutebook.v1.{self.service}/{self.name}"


@dataclass(eq=False)
class ApiService:
    """A gRPC service, and the methods that have been declared on it."""

    name: str
    proto_file: str
    doc: str
    methods: list[Method[Any, Any]] = field(default_factory=list)
    streams: list[TwoWayStream] = field(default_factory=list)

    def method(
        self,
        request: type[Request],
        response: type[Response],
        *routes: Route,
        doc: str,
        access: Access,
        target: str | EllipsisType | None = ...,
        name: str = "",
        audits_reply: bool = True,
        audits_request: bool = True,
        agent_grant: AgentGrant | None = None,
        client: ClientCall | Sequence[ClientCall] | None = None,
        streams_replies: bool = False,
    ) -> Method[Request, Response]:
        """Declares a method, which is named after its request unless `name` is given.

        `target` is the request's field that names a stream. Authorisation finds that stream's
        owner. A method that can reach others' data must pass `target`, if only as None.

        A command's reply is audited like a read, because it may hold content. Pass
        `audits_reply=False` if it holds no content. The audit event of a query records the fields
        that the caller set, apart from those declared with `Field(repr=False)`, or none if
        `audits_request` is false.

        An agent may call the method with its run's credential only if `agent_grant` is given.
        """
        name = name or request.__name__
        if isinstance(target, EllipsisType):
            if access.others:
                raise TypeError(f"{name} can reach others' data, so it must declare its target.")
            target = None
        if target and target not in request.model_fields:
            raise TypeError(f"{name} has no field {target} to be its target.")
        client = ClientCall() if client is None else client
        declared = Method(
            *(self.name, name, request, response, routes, doc, access, target),
            audits_reply=audits_reply,
            audits_request=audits_request,
            agent_grant=agent_grant,
            client=[client] if isinstance(client, ClientCall) else client,
            streams_replies=streams_replies,
        )
        self.methods.append(declared)
        return declared

    def two_way_stream(self, name: str, *, doc: str) -> TwoWayStream:
        """Declares a bidirectional stream. Write its messages in `tools/protos/streams/`."""
        self.streams.append(TwoWayStream(self.name, name, doc))
        return self.streams[-1]
