"""Checkpoints, verification, holds, erasures and the read models' lag."""

from typing import Any

from starlette.responses import Response

from minutebook.api import methods
from minutebook.domain import errors
from minutebook.domain.identity.events import EVERY_OWNER
from minutebook.gateways.console.request_context import Visit, see
from minutebook.wire.notes import Checkpoint, PublicKey

_ERASURES_SHOWN = 20


async def show(visit: Visit, verdict: dict[str, Any] | None = None) -> Response:
    """One part's trouble is shown in its place, since this is where people look for trouble."""
    troubles: dict[str, errors.MinutebookError] = {}

    async def part(name: str, method: methods.Method[Any, Any], **asked: Any) -> Any:
        try:
            return await visit.call(method, **asked) if visit.may(method) else None
        except errors.MinutebookError as error:
            troubles[name] = error

    paging = {"page_size": _ERASURES_SHOWN, "page_token": visit.query.get("page")}
    info = await visit.call(methods.GET_SERVER_INFO)
    # Waiting for a read model that is stuck would hold back the very page that says so.
    token = {"token": ""} if any(it.position < info.position for it in info.projections) else {}
    owner = EVERY_OWNER if visit.oversees else None
    return await visit.page(
        "audit",
        info=info,
        signed=await part("signed", methods.GET_CHECKPOINT, stored=True),
        holds=await part("holds", methods.LIST_HOLDS, page_token=visit.query.get("holds")),
        page=await part("erasures", methods.LIST_ERASURES, owner=owner, **token, **paging),
        troubles=troubles,
        verdict=verdict,
        name=await visit.naming(),
    )


async def sign(visit: Visit) -> Response:
    await visit.call(methods.GET_CHECKPOINT)
    return see("/audit")


async def verify(visit: Visit) -> Response:
    """The whole log, or only that the latest checkpoint continues one that was kept."""
    kept = visit.form.get("checkpoint", "").strip()
    notes = [kept + "\n"] if kept else []
    verdict: dict[str, Any]
    try:
        if "whole" in visit.form:
            verdict = {"log": await visit.call(methods.VERIFY_LOG, checkpoints=notes)}
        elif notes:
            verdict = await _continued(visit, notes[0])
        else:
            raise errors.InvalidArgument("Paste a checkpoint that you kept.")
    except (errors.VerificationFailed, errors.CheckpointUntrusted) as failure:
        verdict = {"failure": failure}
    return await show(visit, verdict)


async def checkpoint(visit: Visit) -> Response:
    signed = await visit.call(methods.GET_CHECKPOINT, stored=True)
    return _download(signed.note, f"{signed.size}.checkpoint")


async def receipt(visit: Visit) -> Response:
    erasure = (await visit.call(methods.GET_ERASURE, id=visit.path["id"])).erasure
    return _download(erasure.model_dump_json() + "\n", f"{erasure.id}.receipt.json")


async def _continued(visit: Visit, note: str) -> dict[str, Any]:
    signed = await visit.call(methods.GET_CHECKPOINT)
    keys = [PublicKey.parse(signed.public_key)]
    old, new = Checkpoint.verified(note, keys), signed.verified(keys)
    if old.size > new.size:
        problem = "the checkpoint covers events that the log has lost"
        raise errors.VerificationFailed.at(new.size + 1, problem, old.size)
    proof = await visit.call(methods.GET_CONSISTENCY_PROOF, old_size=old.size, tree_size=new.size)
    proof.verify(old, new)
    return {"old": old, "new": new}


def _download(text: str, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text, 200, headers, "application/octet-stream")
