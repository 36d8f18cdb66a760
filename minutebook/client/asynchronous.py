"""`AsyncClient`. `blocking.Client` runs the same methods on a background event loop."""

import os
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from datetime import date
from itertools import chain, groupby
from typing import Any, Self, Unpack

from minutebook import process_forks
from minutebook.api import options as o
from minutebook.api import sessions as m
from minutebook.api.declarations import Method, Request, Response
from minutebook.api.events import LIST_EVENTS, EventRecord, Frame, WatchEvents
from minutebook.api.paging import every_page
from minutebook.api.sessions import APPEND, GET_SESSION, GET_TRANSCRIPT
from minutebook.api.sources import GET_BLOB_CHUNK, PUT_BLOB_CHUNK, READ_SOURCE, SourceFile
from minutebook.api.usage import GET_USAGE, UsagePage, UsageRow
from minutebook.client.handwritten.audit import AuditCalls
from minutebook.client.handwritten.base import with_key
from minutebook.client.handwritten.matters import MatterCalls
from minutebook.client.handwritten.memory import MemoryCalls
from minutebook.client.handwritten.projections import ProjectionCalls
from minutebook.client.handwritten.proposals import ProposalCalls
from minutebook.client.handwritten.resume import ResumeCalls
from minutebook.client.handwritten.runs import RunCalls
from minutebook.client.handwritten.services import ServiceCalls
from minutebook.client.output import AsyncOutput
from minutebook.client.paged_results import Items
from minutebook.client.transport.connection import Connection, Transport
from minutebook.connections.settings import ClientSettings
from minutebook.domain import large_bodies, limits
from minutebook.domain.entries import BaseEntry, Outcome
from minutebook.domain.errors import TokenExpired
from minutebook.domain.messages import Blob, Original, Part, ToolCallPart, ToolResultPart
from minutebook.domain.session.commands import Append
from minutebook.domain.session.views import View

_LATEST = "latest"


class AsyncClient(
    AuditCalls,
    MatterCalls,
    RunCalls,
    MemoryCalls,
    ProposalCalls,
    ServiceCalls,
    ProjectionCalls,
    ResumeCalls,
):
    """The asynchronous client. A call that fails raises a `MinutebookError`.

    It connects to `server` if that is set, or else to the server that is running for `home`. If
    there is no such server, it opens the home in this process, which works only without a token or
    with the home's own token. `server`, `token` and `home` default to the settings of those names.

    A query sees this client's own writes. Until the client's first write, a query sees everything
    committed so far; with `latest`, it always does. A call whose outcome is unknown is retried
    with the same idempotency key for up to `timeout_seconds`.
    """

    def __init__(
        self,
        server: str | None = None,
        token: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        latest: bool = False,
        timeout_seconds: float = 60.0,
    ) -> None:
        with process_forks.no_fork():
            self.settings = ClientSettings.load(home, server=server, token=token)
        self._connection = Connection(self.settings, timeout_seconds)
        self._latest = latest
        self._token = _LATEST
        self._epoch = ""
        """The log's epoch, as last reported by an append or by `get_session`."""
        self._old_epoch_token = ""
        """The last write token of an earlier epoch, kept until a query confirms that write."""

    @classmethod
    def over(cls, transport: Transport, home: str | os.PathLike[str]) -> Self:
        """A client over the given transport, for code that runs inside the server's process."""
        client = cls(home=home)
        client._connection.use(transport)
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    # Commands

    async def append(
        self,
        session_id: str,
        entries: o.EntryLike | Iterable[o.EntryLike],
        *,
        read_last: int | None = None,
        read_view: View = "transcript",
        **options: Unpack[o.Appending],
    ) -> m.Receipt:
        """Record one entry, or several atomically. Large bodies are uploaded as blobs first.

        With `read_last=N`, the receipt also holds the last N messages of `read_view`, as they are
        after this append.
        """
        given = entries if type(entries) is list else _as_list(entries)
        command = o.request(
            Append,
            session_id=session_id,
            entries=given,
            read=None if read_last is None else {"last": read_last, "view": read_view},
            **with_key(options),
        )
        sizes = list(map(large_bodies.generous_size, command.entries))
        if large_bodies.may_need_blobs(sizes) or sum(sizes) > limits.REQUEST_BYTES.value:
            command = await self._with_blobs_uploaded(command)
        receipt = await self._connection.call(APPEND, command)
        self._note_write_token(receipt.token)
        self._epoch = receipt.token.partition(".")[0]
        if not receipt.messages:
            return receipt
        read = (
            _from_whole_exchange(receipt.messages) if read_view == "context" else receipt.messages
        )
        return receipt.changed({"messages": await self.whole_messages(session_id, read)})

    def stream_output(
        self, session_id: str, *, message_id: str | None = None, model: str | None = None
    ) -> AsyncOutput:
        """A context manager in which to `write` an assistant message piece by piece."""
        return AsyncOutput(lambda entries: self.append(session_id, entries), message_id, model)

    async def begin_run(
        self,
        session_id: str,
        *,
        provider: str | None = None,
        model: str = "",
        reasoning_effort: str | None = None,
        **options: Unpack[o.Checked],
    ) -> m.Receipt:
        """Record the start of a run. The receipt has its `run_id`."""
        start = {"provider": provider, "model": model, "reasoning_effort": reasoning_effort}
        return await self.append(session_id, {"type": "run_start", **start}, **options)

    async def end_run(
        self,
        session_id: str,
        outcome: Outcome = "completed",
        *,
        run_id: str | None = None,
        stop_reason: str | None = None,
        error: str = "",
        **options: Unpack[o.Checked],
    ) -> m.Receipt:
        """Record the end of a run, and close any message that is still being streamed."""
        end = {"outcome": outcome, "run_id": run_id, "stop_reason": stop_reason, "error": error}
        return await self.append(session_id, {"type": "run_end", **end}, **options)

    # Queries

    async def get_session(
        self, session_id: str | None = None, *, key: str | None = None, **when: Unpack[o.AsOf]
    ) -> m.SessionRow:
        """Get a session by id or key: now, or as of a version, a position or a recorded time."""
        found = await self._query(GET_SESSION, session_id=session_id, key=key, **when)
        self._epoch = found.epoch or self._epoch
        return found.session

    async def transcript_page(
        self, session_id: str, *, blobs: bool = True, **query: Unpack[o.TranscriptPaging]
    ) -> m.TranscriptPage:
        """One page of messages. Without `blobs`, large bodies stay references for `read_blob`."""
        page = await self._query(GET_TRANSCRIPT, session_id=session_id, **query)
        if not blobs:
            return page
        return page.model_copy(
            update={"messages": await self.whole_messages(session_id, page.messages)}
        )

    def transcript(
        self, session_id: str, *, last: int | None = None, **query: Unpack[o.Viewing]
    ) -> Items[m.Message]:
        """A view's messages, oldest first: all of them, or only the `last` N."""

        async def pages() -> AsyncGenerator[list[m.Message], None]:
            async for messages in self._transcript(session_id, last, query):
                # Fetch one message's blobs at a time, so that a long session needs little memory.
                for has_blobs, run in groupby(messages, _has_blobs):
                    if not has_blobs:
                        yield list(run)
                        continue
                    for message in run:
                        yield await self.whole_messages(session_id, [message])

        return Items(pages())

    async def usage_page(self, **query: Unpack[o.UsagePaging]) -> UsagePage:
        """One page of usage, grouped `by` some dimensions, with the total across all pages."""
        return await self._query(GET_USAGE, **_with_days_as_text(query))

    def usage(self, **query: Unpack[o.UsageQuery]) -> Items[UsageRow]:
        """Usage for each group in `by`, or else just the total. Unreported counts are None."""
        return self._every_page(
            lambda page: page.rows if query.get("by") else [page.total],
            GET_USAGE,
            page_size=limits.USAGE_PAGE_ROWS.value,
            **_with_days_as_text(query),
        )

    def events(
        self,
        session_id: str,
        *,
        after_version: int = 0,
        types: Sequence[str] = (),
        page_size: int = limits.PAGE_MESSAGES.value,
    ) -> Items[EventRecord]:
        """The session's events, in order. Those that a fork inherits are not included."""

        async def pages() -> AsyncGenerator[list[EventRecord], None]:
            query = {"session_id": session_id, "types": types, "page_size": page_size}
            after = after_version
            while events := (await self._call(LIST_EVENTS, after_version=after, **query)).events:
                after = events[-1].version
                yield events

        return Items(pages())

    def watch(
        self,
        session_id: str | None = None,
        *,
        run_id: str | None = None,
        after: str | None = None,
        from_now: bool = False,
        owner: str | None = None,
    ) -> Items[Frame]:
        """Watch one session, or all of the caller's sessions.

        The watch replays stored events from the cursor `after`, and then yields live events. One
        frame with no event marks the switch. It reconnects by itself. A watch of one session ends
        if that session is deleted.
        """
        watched = {"session_id": session_id, "run_id": run_id, "after": after, "from_now": from_now}
        return Items(self._connection.watch(o.request(WatchEvents, owner=owner, **watched)))

    def read_source(self, session_id: str, source: SourceFile) -> Items[bytes]:
        """An imported file's bytes, exactly as they were last read."""

        async def pages() -> AsyncGenerator[list[bytes], None]:
            after: int | None = 0
            while after is not None:
                page = await self._call(
                    READ_SOURCE, session_id=session_id, version=source.version, after=after
                )
                after = page.next_after
                inline: list[bytes] = []
                for piece in chain.from_iterable(map(large_bodies.pieces, page.originals)):
                    if isinstance(piece, Blob):
                        async for chunk in self.read_blob(session_id, piece):
                            yield [*inline, chunk]
                            inline = []
                    else:
                        inline.append(piece)
                yield inline

        return Items(pages())

    def read_blob(self, session_id: str, blob: Blob) -> Items[bytes]:
        """Read one of the session's blobs, chunk by chunk. A fork can read inherited blobs."""

        async def pages() -> AsyncGenerator[list[bytes], None]:
            for number in range(blob.chunk_count):
                get = {"session_id": session_id, "blob": blob, "number": number}
                yield [(await self._call(GET_BLOB_CHUNK, **get)).data]

        return Items(pages())

    async def _call(self, method: Method[Request, Response], /, **fields: Any) -> Response:
        return await self._connection.call(method, o.request(method.request, **fields))

    async def _query(self, method: Method[Request, Response], /, **fields: Any) -> Response:
        if self._latest:
            return await self._call(method, token=_LATEST, **fields)
        while True:
            token = (checking := self._old_epoch_token) or self._token
            try:
                answer = await self._call(method, token=token, **fields)
            except TokenExpired:
                # The token's writes were lost. Drop the token, so only this query reports it.
                if token == self._old_epoch_token:
                    self._old_epoch_token = ""
                elif token == self._token:
                    self._token = _LATEST
                else:
                    continue
                raise
            if not checking:
                return answer
            if checking == self._old_epoch_token:
                self._old_epoch_token = ""

    def _note_write_token(self, token: str) -> None:
        """Keeps the newest write token. Receipts of concurrent calls arrive in any order."""
        epoch, _, position = token.partition(".")
        kept_epoch, _, kept = self._token.partition(".")
        if epoch != kept_epoch and self._token != _LATEST:
            # Keep the old token to check later: the failover may have lost its write.
            self._old_epoch_token = self._old_epoch_token or self._token
        if epoch != kept_epoch or int(position) > int(kept):
            self._token = token

    async def _transcript(
        self, session_id: str, last: int | None, query: o.Viewing
    ) -> AsyncGenerator[list[m.Message], None]:
        if last == 0:
            return
        most, query = limits.PAGE_MESSAGES.value, o.with_instants(query)
        tail: list[m.Message] = []
        async for page in every_page(
            lambda token: self.transcript_page(
                session_id,
                blobs=False,
                backward=last is not None,
                page_size=most if last is None else min(last - len(tail), most),
                page_token=token,
                **query,
            )
        ):
            if last is None:
                yield page.messages
            elif len(tail) + len(page.messages) > last:
                break  # The page overshot, to keep a tool call with its result.
            else:
                tail[:0] = page.messages
                if len(tail) == last:
                    break
        yield _from_whole_exchange(tail) if query.get("view") == "context" else tail

    async def _with_blobs_uploaded(self, command: Append) -> Append:
        """Uploads the entries' large bodies, and returns the command with references to them."""
        blobs: defaultdict[str, large_bodies.Blobs] = defaultdict(large_bodies.Blobs)
        small = [
            large_bodies.detach(entry, blobs[vars(entry).get("shared_id") or command.session_id])
            for entry in command.entries
        ]
        command = command.changed({"entries": small})
        _check_size(command)
        for holder_id, held in blobs.items():
            await self._upload(holder_id, held)
        return command

    async def _upload(self, session_id: str, blobs: large_bodies.Blobs) -> None:
        size = limits.BLOB_CHUNK_BYTES.value
        for sha256, body in blobs.items():
            blob = Blob(sha256=sha256, size=len(body))
            for number in range(blob.chunk_count):
                data = bytes(body[number * size : (number + 1) * size])
                put = {"session_id": session_id, "blob": blob, "number": number, "data": data}
                if (await self._call(PUT_BLOB_CHUNK, **put)).complete:
                    break

    async def _filled(self, session_id: str, parts: Sequence[Part]) -> list[Part]:
        async def filled(part: Part) -> Part:
            if part.blob is None:
                return part
            chunks = [chunk async for chunk in self.read_blob(session_id, part.blob)]
            return large_bodies.with_body(part, b"".join(chunks))

        return [await filled(part) for part in parts]

    async def whole_messages(self, session_id: str, messages: list[m.Message]) -> list[m.Message]:
        """Return the messages with their large bodies fetched from blobs."""

        async def whole(message: m.Message) -> m.Message:
            parts, original = await self._filled(session_id, message.parts), message.original
            if original:
                original = Original(data=await self.original_bytes(session_id, original))
            return message.changed({"parts": parts, "original": original})

        return [await whole(it) if _has_blobs(it) else it for it in messages]

    async def original_bytes(self, session_id: str, original: Original) -> bytes:
        """Return the complete bytes of an entry's `original`, fetching any blobs in it."""
        pieces: list[bytes] = []
        for piece in large_bodies.pieces(original):
            if isinstance(piece, Blob):
                pieces += [chunk async for chunk in self.read_blob(session_id, piece)]
            else:
                pieces.append(piece)
        return b"".join(pieces)


def _as_list(entries: object) -> list[object]:
    if isinstance(entries, Mapping | BaseEntry | str) or not isinstance(entries, Iterable):
        return [entries]
    return list(entries)


def _check_size(command: Append) -> None:
    """Applies gRPC's size limit on every transport. Only a request near the limit is encoded."""
    if sum(map(large_bodies.generous_size, command.entries)) > limits.REQUEST_BYTES.value:
        from minutebook.wire.protobuf import encode_request

        encode_request(command, APPEND.name)


def _from_whole_exchange(messages: list[m.Message]) -> list[m.Message]:
    """Drops everything up to the last tool result whose call was cut off by the page's start."""
    start, called_at = 0, {}
    for index, message in enumerate(messages):
        for part in message.parts:
            if isinstance(part, ToolCallPart):
                called_at[part.call_id] = index
            elif isinstance(part, ToolResultPart) and called_at.get(part.call_id, -1) < start:
                start = index + 1
    return messages[start:]


def _has_blobs(message: m.Message) -> bool:
    for part in message.parts:
        if part.blob:
            return True
    return message.original is not None and bool(message.original.splices)


def _with_days_as_text(query: Mapping[str, Any]) -> dict[str, Any]:
    return {name: it.isoformat() if isinstance(it, date) else it for name, it in query.items()}
