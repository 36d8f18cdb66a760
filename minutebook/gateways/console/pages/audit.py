"""The audit page: checkpoints, verification, holds, erasures and the read models' lag."""

from typing import Any

from starlette.responses import Response

from minutebook.api.audit import GET_CHECKPOINT, GET_CONSISTENCY_PROOF, VERIFY_LOG
from minutebook.api.declarations import Method
from minutebook.api.erasure import GET_ERASURE, LIST_ERASURES, LIST_HOLDS
from minutebook.api.server import GET_SERVER_INFO
from minutebook.domain import errors
from minutebook.domain.owner_scope import EVERY_OWNER
from minutebook.gateways.console.request_context import RequestContext, see
from minutebook.wire.notes import Checkpoint, PublicKey

_ERASURES_SHOWN = 20


async def show(ctx: RequestContext, verdict: dict[str, Any] | None = None) -> Response:
    """Show the audit page. A section that fails shows its error, and the others still load."""
    troubles: dict[str, errors.MinutebookError] = {}

    async def part(name: str, method: Method[Any, Any], **asked: Any) -> Any:
        try:
            return await ctx.call(method, **asked) if ctx.may(method) else None
        except errors.MinutebookError as error:
            troubles[name] = error

    paging = {"page_size": _ERASURES_SHOWN, "page_token": ctx.query.get("page")}
    info = await ctx.call(GET_SERVER_INFO)
    # Do not wait for a lagging read model, because this page reports the lag.
    token = {"token": ""} if any(it.position < info.position for it in info.projections) else {}
    owner = EVERY_OWNER if ctx.oversees else None
    return await ctx.page(
        "audit",
        info=info,
        signed=await part("signed", GET_CHECKPOINT, stored=True),
        holds=await part("holds", LIST_HOLDS, page_token=ctx.query.get("holds")),
        page=await part("erasures", LIST_ERASURES, owner=owner, **token, **paging),
        troubles=troubles,
        verdict=verdict,
    )


async def sign(ctx: RequestContext) -> Response:
    await ctx.call(GET_CHECKPOINT)
    return see("/audit")


async def verify(ctx: RequestContext) -> Response:
    """Verify the whole log, or only that the latest checkpoint extends a pasted one."""
    kept = ctx.form.get("checkpoint", "").strip()
    notes = [kept + "\n"] if kept else []
    verdict: dict[str, Any]
    try:
        if "whole" in ctx.form:
            verdict = {"log": await ctx.call(VERIFY_LOG, checkpoints=notes)}
        elif notes:
            verdict = await _continued(ctx, notes[0])
        else:
            raise errors.InvalidArgument("Paste a checkpoint that you kept.")
    except (
        errors.VerificationFailed,
        errors.CheckpointUntrusted,
        errors.SigningRefused,
    ) as failure:
        verdict = {"failure": failure}
    return await show(ctx, verdict)


async def checkpoint(ctx: RequestContext) -> Response:
    signed = await ctx.call(GET_CHECKPOINT, stored=True)
    return _download(signed.note, f"{signed.size}.checkpoint")


async def receipt(ctx: RequestContext) -> Response:
    erasure = (await ctx.call(GET_ERASURE, id=ctx.path["id"])).erasure
    # A receipt is kept for years, and must not preserve a name that is erased later.
    unnamed = erasure.model_dump_json(exclude={"owner_name"})
    return _download(unnamed + "\n", f"{erasure.id}.receipt.json")


async def _continued(ctx: RequestContext, note: str) -> dict[str, Any]:
    signed = await ctx.call(GET_CHECKPOINT)
    keys = signed.keys_after([PublicKey.parse(signed.public_key)])
    old, new = Checkpoint.verified(note, keys), signed.verified(keys)
    if old.size > new.size:
        problem = "the checkpoint covers events that the log has lost"
        raise errors.VerificationFailed.at(new.size + 1, problem, old.size)
    proof = await ctx.call(GET_CONSISTENCY_PROOF, old_size=old.size, tree_size=new.size)
    proof.verify(old, new)
    return {"old": old, "new": new, "rehashed": signed.rehashed}


def _download(text: str, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text, 200, headers, "application/octet-stream")
