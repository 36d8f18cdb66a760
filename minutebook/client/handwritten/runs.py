"""The client's methods for prompting, steering and following runs, and for approvals."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Unpack

from minutebook.api import options as o
from minutebook.api import runs as m
from minutebook.api.events import EventRecord, Frame
from minutebook.api.runs import ANSWER, LIST_INTERACTIONS, PROMPT, STEER
from minutebook.client.handwritten.base import Calls
from minutebook.client.paged_results import Items
from minutebook.domain import large_bodies
from minutebook.domain.entries import NewMessage
from minutebook.domain.messages import Part
from minutebook.domain.runs.choices import Mode, Verdict
from minutebook.domain.session.events import RunEnded

Parts = Sequence[Part | Mapping[str, Any]]


class RunCalls(Calls):
    @abstractmethod
    def watch(self, session_id: str | None = None, *, after: str | None = None) -> Items[Frame]: ...

    async def prompt(
        self, session_id: str, text: str = "", *, parts: Parts = (), **options: Unpack[o.Prompting]
    ) -> m.RunReceipt:
        """Queue a run. Later runs reuse its harness, workspace, mode, model, effort and limits."""
        said = await self._user_message(session_id, text, parts)
        return await self._command(PROMPT, session_id=session_id, **said, **o.with_choices(options))

    def follow(self, receipt: m.RunReceipt) -> Items[EventRecord]:
        """Yield the session's events, from the command that gave `receipt` until its run ends."""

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
        """Queue a message that the agent gets once it has finished its current answer.

        If the run has ended by then, the message starts the next run, unless `run_id` is given.
        """
        said = await self._user_message(session_id, text, parts)
        return await self._command(STEER, session_id=session_id, **said, **options)

    def interactions(
        self, session_id: str | None = None, *, owner: str | None = None
    ) -> Items[m.Interaction]:
        """The approvals and questions that await an answer, in one session or in all sessions."""
        asked = {"session_id": session_id, "owner": owner}
        waiting = self._every_page(lambda page: page.interactions, LIST_INTERACTIONS, **asked)

        async def pages() -> AsyncGenerator[list[m.Interaction], None]:
            async for page in waiting.pages:
                yield [
                    it.changed({"parts": await self._filled(it.session_id, it.parts)})
                    for it in page
                ]

        return Items(pages())

    async def answer(
        self,
        interaction: m.Interaction,
        verdict: Verdict,
        *,
        answer: str = "",
        mode: Mode = "default",
        **options: Unpack[o.OfRun],
    ) -> m.RunReceipt:
        """Answer an interaction with a verdict.

        `answer` is the reply to a question. `mode` is the mode in which an approved plan runs.
        """
        return await self._command(
            ANSWER,
            session_id=interaction.session_id,
            interaction_id=interaction.id,
            digest=interaction.digest,
            verdict=verdict,
            answer=answer,
            mode=mode,
            **options,
        )

    async def _user_message(self, session_id: str, text: str, parts: Parts) -> dict[str, Any]:
        """Uploads a user message's large bodies, and returns its `parts` and `preview` fields."""
        blobs = large_bodies.Blobs()
        message = large_bodies.detach(
            o.request(NewMessage, role="user", text=text, parts=parts), blobs
        )
        await self._upload(session_id, blobs)
        return {"parts": message.parts, "preview": message.preview}
