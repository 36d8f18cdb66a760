"""Finds the server, or runs one in this process, and tries again where that is safe."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Protocol

from minutebook.client.discovery import Address, running_server
from minutebook.client.settings import ClientSettings
from minutebook.domain import errors
from minutebook.wire.errors import may_retry, rebuild
from minutebook.wire.methods import Method, Request, Response
from minutebook.wire.models import Frame, Frames, WatchEvents

FIRST_CONTACT_SECONDS = 5.0
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0
_BEFORE_A_DECISION = (
    *(errors.Overloaded, errors.RateLimited, errors.StorageFull),
    *(errors.IdentityUnavailable, errors.KeyProviderUnavailable),
)
"""These can turn a retry away before its key is looked up, so they say nothing of the first try."""
_STORED_IF_GIVEN = {"stored_version", "begun"}


def closed_error() -> errors.Misconfigured:
    return errors.Misconfigured(
        "This client has been closed; a command that was under way may or may not be stored."
    )


def _may_be_stored(error: errors.MinutebookError) -> bool:
    return isinstance(error, errors.Unavailable) or bool(error.details.keys() & _STORED_IF_GIVEN)


def _with_retry(doubt: errors.MinutebookError, refusal: errors.MinutebookError) -> Exception:
    details = {**doubt.details, "retry": refusal.code}
    return rebuild(doubt.code, f"{doubt} A retry was turned away: {refusal}", details)


class Transport(Protocol):
    async def call(self, method: Method[Request, Response], request: Request) -> Response: ...

    def watch(self, request: WatchEvents) -> AsyncGenerator[Frames, None]: ...

    async def close(self) -> None: ...


class Connection:
    """Every call is safe to repeat: commands carry an idempotency key, or need none."""

    def __init__(self, settings: ClientSettings, timeout_seconds: float) -> None:
        self._settings = settings
        self._timeout_seconds = timeout_seconds
        self._transport: Transport | None = None
        self._address: Address | None = None
        self._switching = asyncio.Lock()
        self._answered = False
        self._closed = False

    def use(self, transport: Transport) -> None:
        self._transport = transport

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        patience, doubt = _Patience(self._timeout_seconds), None
        while True:
            try:
                response = await (await self._current(patience.failed)).call(method, request)
            except errors.MinutebookError as error:
                doubt = error if _may_be_stored(error) else doubt
                try:
                    await self._pause_or_raise(error, patience)
                except _BEFORE_A_DECISION as refusal:
                    if doubt and doubt is not refusal:
                        raise _with_retry(doubt, refusal) from refusal
                    raise
            else:
                self._answered = True
                return response

    async def watch(self, request: WatchEvents) -> AsyncGenerator[list[Frame], None]:
        """One unbroken watch with one live marker, however often the connection is lost."""
        patience, live = _Patience(self._timeout_seconds), False
        while True:
            try:
                async with aclosing((await self._current(patience.failed)).watch(request)) as watch:
                    async for batch in watch:
                        self._answered, patience = True, _Patience(self._timeout_seconds)
                        request = request.changed({"after": batch.frames[-1].cursor})
                        frames = batch.frames
                        if live:
                            frames = [f.changed({"phase": "live"}) for f in frames if f.event]
                        live = live or batch.frames[-1].phase == "live"
                        yield frames
            except errors.MinutebookError as error:
                await self._pause_or_raise(error, patience)
            else:
                return

    async def close(self) -> None:
        self._closed = True
        async with self._switching:
            if self._transport:
                await self._transport.close()
                self._transport = None

    async def _pause_or_raise(self, error: errors.MinutebookError, patience: "_Patience") -> None:
        unreached = isinstance(error, errors.Unavailable) and not self._answered
        if not may_retry(error):
            raise error
        if self._closed:
            raise closed_error() from None
        await patience.pause(error, FIRST_CONTACT_SECONDS if unreached else self._timeout_seconds)

    async def _current(self, look_again: bool) -> Transport:
        if self._transport and not look_again:
            return self._transport
        async with self._switching:
            if self._closed:
                raise closed_error()
            if self._transport and self._address is None:
                return self._transport
            address = self._locate()
            if self._transport is None or address != self._address:
                old, self._transport = self._transport, await self._open(address)
                self._address = address
                if old:
                    await old.close()
            return self._transport

    def _locate(self) -> Address | None:
        if self._settings.server:
            return Address(self._settings.server, self._settings.bearer_token())
        running, token = running_server(self._settings.home), self._settings.token_for_home()
        if running:
            return running._replace(token=token or running.token)
        if not token or self._settings.is_homes(token):
            return None
        if self._address:  # Wait for that server to come back.
            return self._address
        raise errors.Misconfigured(
            f"A token is given, but no server is running for {self._settings.home} to check it. "
            "Run 'minutebook serve' or set MINUTEBOOK_SERVER. To act as the home's owner, "
            "unset the token (MINUTEBOOK_TOKEN, MINUTEBOOK_TOKEN_FILE)."
        )

    async def _open(self, address: Address | None) -> Transport:
        # Each of the two is a large import that the other has no use for.
        if address:
            from minutebook.client.remote import Remote

            return Remote(address, self._settings, self._timeout_seconds)
        from minutebook.host.embedded import Embedded

        return await Embedded.start(self._settings.home)


class _Patience:
    """Jittered, growing pauses. The time runs from the first failure, or the last progress."""

    def __init__(self, timeout_seconds: float) -> None:
        self.failed = False
        self._timeout_seconds = timeout_seconds
        self._since = 0.0
        self._pause_seconds = _FIRST_PAUSE_SECONDS
        self._progress: str | None = None

    async def pause(self, error: errors.MinutebookError, limit_seconds: float) -> None:
        progress = error.details.get("position", self._progress)
        if not self.failed or progress != self._progress:
            self.failed, self._since, self._progress = True, time.monotonic(), progress
        if time.monotonic() - self._since >= min(limit_seconds, self._timeout_seconds):
            raise error
        await asyncio.sleep(random.uniform(0.5, 1) * self._pause_seconds)
        self._pause_seconds = min(self._pause_seconds * 2, _LONGEST_PAUSE_SECONDS)
