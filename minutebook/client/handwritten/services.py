"""The client's methods for services and their API channel."""

import uuid
from collections.abc import Mapping
from typing import Any, Unpack

from minutebook.api import options as o
from minutebook.api import services as m
from minutebook.api.services import CREATE_SERVICE, ROTATE_SECRET, SEND_MESSAGE, UPDATE_SERVICE
from minutebook.client.handwritten.base import Calls


class ServiceCalls(Calls):
    async def create_service(self, name: str, **definition: Unpack[o.ServiceTerms]) -> m.Service:
        """Create a service.

        It inherits the harness, workspace, model and limits of the session that `context` names.
        """
        return (await self._command(CREATE_SERVICE, name=name, **_fields(definition))).service

    async def update_service(
        self, service_id: str, **changes: Unpack[o.ServiceChanges]
    ) -> m.Service:
        """Change only the given fields of a service. An empty `context` removes its context."""
        fields = _fields(changes)
        return (await self._command(UPDATE_SERVICE, service_id=service_id, **fields)).service

    async def rotate_secret(self, service_id: str, *, expected_version: int | None = None) -> str:
        """Open a service's webhook, or replace its secret. The old secret fails at once."""
        which = {"service_id": service_id, "expected_version": expected_version}
        return (await self._command(ROTATE_SECRET, **which)).secret

    async def close_webhook(
        self, service_id: str, *, expected_version: int | None = None
    ) -> m.Service:
        """Close a service's webhook by removing its secret."""
        which = {"service_id": service_id, "expected_version": expected_version}
        return (await self._command(ROTATE_SECRET, **which, close=True)).service

    async def send_message(
        self,
        service_id: str,
        text: str,
        *,
        request_id: str | None = None,
        session_key: str | None = None,
        wait_seconds: int = 0,
    ) -> m.Reply:
        """Send a message to a service. Repeating a `request_id` returns the same reply.

        Returns once the message is durable, after waiting up to `wait_seconds` for the answer.
        """
        which = {"service_id": service_id, "request_id": request_id or str(uuid.uuid4())}
        said = {"text": text, "session_key": session_key, "wait_seconds": wait_seconds}
        return (await self._command(SEND_MESSAGE, **which, **said)).reply


def _fields(given: Mapping[str, Any]) -> dict[str, Any]:
    fields = o.with_choices(given)
    for name in ("mcp_servers", "callers"):
        if fields.get(name) is not None:
            fields[name] = {"names": fields[name]}
    if isinstance(fields.get("context"), str):
        fields["context"] = {"session_id": fields["context"]}
    return fields
