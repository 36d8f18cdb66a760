"""The client's methods for runs and approvals, and those that a runner uses."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Unpack

from minutebook.api import methods
from minutebook.api import options as o
from minutebook.api import runs as m
from minutebook.api.methods import Method
from minutebook.api.models import EventRecord, Frame, Message
from minutebook.client.calls.base import Calls, every_page, with_key
from minutebook.client.items import Items
from minutebook.domain import large_bodies
from minutebook.domain.entries import NewMessage, Outcome
from minutebook.domain.messages import Part
from minutebook.domain.runs.choices import Harness, Mode, Verdict
from minutebook.domain.session.events import RunEnded

Parts = Sequence[Part | Mapping[str, Any]]


class RunCalls(Calls):
    @abstractmethod
    def watch(self, session_id: str | None = None, *, after: str | None = None) -> Items[Frame]: ...

    async def prompt(
        self, session_id: str, text: str = "", *, parts: Parts = (), **options: Unpack[o.Prompting]
    ) -> m.RunReceipt:
        """Queue a run. Its harness, workspace, mode, model, effort and limits stay for the next."""
        said = await self._said(session_id, text, parts)
        return await self._control(methods.PROMPT, session_id, **said, **o.with_choices(options))

    def follow(self, receipt: m.RunReceipt) -> Items[EventRecord]:
        """The session's events from that command on, until the end of the run that it was for."""

        async def pages() -> AsyncGenerator[list[EventRecord], None]:
            if receipt.run_id is None:
                return
            async with aclosing(self.watch(receipt.session_id, after=receipt.cursor)) as watch:
                async for frames in watch.pages:
                    events = [frame.event for frame in frames if frame.event]
                    for count, event in enumerate(events, start=1):
                        if (event.type, event.run_id) == (RunEnded.type, receipt.run_id):
                            yield events[:count]
                            return
                    yield events

        return Items(pages())

    async def steer(
        self, session_id: str, text: str = "", *, parts: Parts = (), **options: Unpack[o.OfRun]
    ) -> m.RunReceipt:
        """Say this when the agent has answered. Without `run_id`, it may start the next run."""
        said = await self._said(session_id, text, parts)
        return await self._control(methods.STEER, session_id, **said, **options)

    async def retract_steer(
        self, session_id: str, steer_id: str, **options: Unpack[o.OfRun]
    ) -> m.RunReceipt:
        """Take back a steer that has not been delivered."""
        return await self._control(methods.RETRACT_STEER, session_id, steer_id=steer_id, **options)

    async def cancel_run(
        self, session_id: str, *, subagent_id: str | None = None, **options: Unpack[o.OfRun]
    ) -> m.RunReceipt:
        """Stop the run, or one of its subagents. `follow` sees it end."""
        return await self._control(
            methods.CANCEL_RUN, session_id, subagent_id=subagent_id, **options
        )

    async def configure_session(
        self, session_id: str, **options: Unpack[o.Configuring]
    ) -> m.RunReceipt:
        """A new mode and new limits apply at once, and the rest from the next run."""
        return await self._control(methods.CONFIGURE_SESSION, session_id, **o.with_choices(options))

    async def compact_session(self, session_id: str, **options: Unpack[o.Checked]) -> m.RunReceipt:
        """Queue a run in which the agent compacts its context."""
        return await self._control(methods.COMPACT_SESSION, session_id, **options)

    async def retry_run(self, session_id: str, **options: Unpack[o.Configuring]) -> m.RunReceipt:
        """Queue a run on the prompt of the last, if that failed and is retryable."""
        return await self._control(methods.RETRY_RUN, session_id, **o.with_choices(options))

    async def close_session(self, session_id: str, **options: Unpack[o.OfRun]) -> m.RunReceipt:
        """Cancel the run and release the agent. The history stays, and can be prompted again."""
        return await self._control(methods.CLOSE_SESSION, session_id, **options)

    def interactions(
        self, session_id: str | None = None, *, owner: str | None = None
    ) -> Items[m.Interaction]:
        """What agents are waiting to be told, in one session or in all."""

        async def whole_page(**paging: Any) -> m.InteractionPage:
            asked = {"session_id": session_id, "owner": owner}
            page = await self._call(methods.LIST_INTERACTIONS, **asked, **paging)
            whole = [
                it.changed({"parts": await self._filled(it.session_id, it.parts)})
                for it in page.interactions
            ]
            return page.changed({"interactions": whole})

        return every_page(whole_page, lambda page: page.interactions)

    async def answer(
        self,
        interaction: m.Interaction,
        verdict: Verdict,
        *,
        answer: str = "",
        mode: Mode = "default",
        **options: Unpack[o.OfRun],
    ) -> m.RunReceipt:
        """`answer` is for a question, and `mode` is the one in which an approved plan goes on."""
        return await self._control(
            methods.ANSWER,
            interaction.session_id,
            interaction_id=interaction.id,
            digest=interaction.digest,
            verdict=verdict,
            answer=answer,
            mode=mode,
            **options,
        )

    async def harnesses(self) -> list[Harness]:
        """What the tenant's runners offer."""
        return (await self._call(methods.LIST_HARNESSES)).harnesses

    async def offer(
        self,
        runner: str,
        harnesses: Sequence[Harness],
        *,
        idle_session_ids: Sequence[str] = (),
        leaving: bool = False,
        stored_session_ids: Sequence[str] = (),
    ) -> list[str]:
        """For a runner: say what it can run. Returns the sessions that it is to let go of.

        Those are the idle ones whose agents are to go, and the stored ones that have been erased.
        """
        said = {"harnesses": harnesses, "idle_session_ids": idle_session_ids, "leaving": leaving}
        said["stored_session_ids"] = stored_session_ids
        return (await self._call(methods.OFFER, runner=runner, **said)).session_ids

    async def claim_run(
        self, runner: str, harnesses: Sequence[str], **options: Unpack[o.Claiming]
    ) -> m.Assignment | None:
        """For a runner: lease the oldest run that it can take. Large bodies stay in blobs."""
        claimed = await self._call(methods.CLAIM_RUN, runner=runner, harnesses=harnesses, **options)
        return claimed.assignment

    async def poll_run(self, session_id: str, lease: int, *, after: int = 0) -> m.Orders:
        """For a runner: renew the lease, and wait a little for orders newer than `after`."""
        return await self._call(methods.POLL_RUN, session_id=session_id, lease=lease, after=after)

    async def finish_turn(
        self,
        session_id: str,
        lease: int,
        outcome: Outcome = "completed",
        *,
        stop_reason: str | None = None,
        error: str = "",
        retryable: bool = False,
    ) -> list[Message]:
        """For a runner: end the run, unless steers are returned, which the agent gets next."""
        ending = {"stop_reason": stop_reason, "error": error, "retryable": retryable}
        turn = await self._call(
            methods.FINISH_TURN,
            session_id=session_id,
            lease=lease,
            outcome=outcome,
            **with_key(ending),
        )
        self._saw(turn.token)
        return turn.prompt

    async def _said(self, session_id: str, text: str, parts: Parts) -> dict[str, Any]:
        blobs = large_bodies.Blobs()
        message = large_bodies.detach(
            o.request(NewMessage, role="user", text=text, parts=parts), blobs
        )
        await self._upload(session_id, blobs)
        return {"parts": message.parts, "preview": message.preview}

    async def _control(
        self, method: Method[Any, m.RunReceipt], session_id: str, /, **fields: Any
    ) -> m.RunReceipt:
        receipt = await self._call(method, session_id=session_id, **with_key(fields))
        self._saw(receipt.token)
        return receipt
