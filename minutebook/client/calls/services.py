"""The client's methods for services and their API channel."""

import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from minutebook.api import methods
from minutebook.api import options as o
from minutebook.api import services as m
from minutebook.client.calls.base import Calls, every_page, with_key
from minutebook.client.items import Items


class ServiceCalls(Calls):
    async def create_service(self, name: str, **definition: Unpack[o.ServiceTerms]) -> m.Service:
        """It inherits the harness, workspace, model and limits of its `context`'s session."""
        return (await self._write(methods.CREATE_SERVICE, name=name, **_fields(definition))).service

    async def update_service(
        self, service_id: str, **changes: Unpack[o.ServiceChanges]
    ) -> m.Service:
        """What is absent is unchanged. An empty `context` removes it."""
        fields = _fields(changes)
        return (await self._write(methods.UPDATE_SERVICE, service_id=service_id, **fields)).service

    async def refresh_service(self, service_id: str, **options: Unpack[o.Checked]) -> m.Service:
        """Move its pin to where the prototype is now. A summary is made again."""
        fields = with_key(options)
        return (await self._write(methods.REFRESH_SERVICE, service_id=service_id, **fields)).service

    async def rotate_secret(self, service_id: str, *, expected_version: int | None = None) -> str:
        """Open its webhook, or give it a new secret. The old one stops working at once."""
        which = {"service_id": service_id, "expected_version": expected_version}
        return (await self._write(methods.ROTATE_SECRET, **which)).secret

    async def close_webhook(
        self, service_id: str, *, expected_version: int | None = None
    ) -> m.Service:
        """No secret works any more."""
        which = {"service_id": service_id, "expected_version": expected_version}
        return (await self._write(methods.ROTATE_SECRET, **which, close=True)).service

    async def delete_service(self, service_id: str, *, expected_version: int | None = None) -> None:
        """Its sessions stay. Deleting twice is no error."""
        which = {"service_id": service_id, "expected_version": expected_version}
        await self._write(methods.DELETE_SERVICE, **which)

    async def get_service(
        self, service_id: str | None = None, *, name: str | None = None, **when: Unpack[o.AsOf]
    ) -> m.Service:
        """By id or by name. A session's `service_revision` is a version to ask for."""
        which = {"service_id": service_id, "name": name}
        return (await self._call(methods.GET_SERVICE, **which, **when)).service

    def services(self, **whose: Unpack[o.Listing]) -> Items[m.Service]:
        """Newest first."""
        ask = partial(self._query, methods.LIST_SERVICES, **whose)
        return every_page(ask, lambda page: page.services)

    async def send_message(
        self,
        service_id: str,
        text: str,
        *,
        request_id: str | None = None,
        session_key: str | None = None,
        wait_seconds: int = 0,
    ) -> m.Reply:
        """Returns once it is durable, or has waited. The same `request_id` gives the same reply."""
        which = {"service_id": service_id, "request_id": request_id or str(uuid.uuid4())}
        said = {"text": text, "session_key": session_key, "wait_seconds": wait_seconds}
        return (await self._write(methods.SEND_MESSAGE, **which, **said)).reply

    async def get_reply(
        self, service_id: str, request_id: str, *, wait_seconds: int = 0
    ) -> m.Reply:
        """It waits until the reply `is_final`, or for that long."""
        which = {"service_id": service_id, "request_id": request_id}
        return (await self._write(methods.GET_REPLY, **which, wait_seconds=wait_seconds)).reply


def _fields(given: Mapping[str, Any]) -> dict[str, Any]:
    fields = with_key(o.with_choices(given))
    for name in ("mcp_servers", "callers"):
        if fields.get(name) is not None:
            fields[name] = {"names": fields[name]}
    if isinstance(fields.get("context"), str):
        fields["context"] = {"session_id": fields["context"]}
    return fields
