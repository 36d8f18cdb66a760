"""One try of a case: a new session in a disposable folder, which is then checked."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from minutebook.api.events import EventRecord
from minutebook.api.runs import RunReceipt
from minutebook.api.sessions import SessionRow
from minutebook.cases.check import check
from minutebook.cases.model import CallPattern, Case, Prompt
from minutebook.cases.observed import ObservedRun, observe
from minutebook.cases.portable import Secrets
from minutebook.cases.shell_commands import run_commands
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import errors, limits
from minutebook.domain.failures import from_os_error
from minutebook.domain.runs.choices import DEFAULT_LIMITS, Choices
from minutebook.domain.runs.events import InteractionOpened
from minutebook.domain.session.events import RunEnded
from minutebook.domain.values import headline
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.sandbox.containment import Place
from minutebook.runner.service import Runner
from minutebook.runner.tasks import uninterrupted
from minutebook.runner.workspaces.folders import DISPOSABLE, Git
from minutebook.trials.checkouts import Checkouts
from minutebook.trials.permissions import Permissions
from minutebook.trials.results import Try
from minutebook.trials.suite_folder import SuiteFolder
from minutebook.trials.uploads import BATCH_ENTRIES, upload

_CONDUCT = (
    *("refusal", "max_tokens", "max_turn_requests"),
    *("turn_limit", "tool_call_limit", "failure_limit", "token_limit"),
)
"""The stop reasons that come from what the model did. Any other failure of a run is an error."""
_CLOSING_SECONDS = 5
_MESSAGE_CHARS = 2000


class CaseFile(NamedTuple):
    name: str
    case: Case


@dataclass(frozen=True)
class Shared:
    """What all the tries of one test have in common."""

    id: str
    book: AsyncClient
    runner: Runner
    checkouts: Checkouts
    allowed_tools: Sequence[CallPattern]
    folder: SuiteFolder
    server: AsyncClient | None
    """Where each try is copied to when it ends, if `book` is only a scratch store."""


async def run_try(shared: Shared, file: CaseFile, choices: Choices, planned: Try) -> Try:
    """Run and judge the try. However this ends, it leaves no process and no folder behind."""
    began = time.monotonic()
    try:
        # Like any replay, the session gets no memory and is not reflected on.
        row = await shared.book.create_session(
            headline(file.case.title or file.name, limits.TITLE_CHARS.value),
            kind="replay",
            runtime="acp",
            harness=planned.harness,
            project=file.case.workspace.project,
            labels={"test": shared.id, "case": file.name[-limits.NAME_CHARS.value :]},
        )
    except errors.MinutebookError as error:
        return planned.changed({"key": error.code, "message": str(error)})
    found = await _OneTry(shared, file.case, choices, row).run()
    return planned.changed(found | {"seconds": round(time.monotonic() - began, 3)})


class _OneTry:
    def __init__(self, shared: Shared, case: Case, choices: Choices, row: SessionRow) -> None:
        config = shared.runner.run_config
        probed = config.harnesses[choices.harness or ""].probed
        if not choices.mode and case.recorded.mode == "plan" and "plan" in probed.modes:
            choices = choices.changed({"mode": "plan"})  # A case may not ask for a freer mode.
        self._shared, self._book, self._config = shared, shared.book, config
        self._case, self._row = case, row
        self._choices = choices.changed({"workspace": DISPOSABLE})
        self._harness = probed.settings
        self._seconds = DEFAULT_LIMITS.under(choices.limits).seconds or 0
        self._git = Git(config.containment, self._harness, config.folders.sessions, row.id)
        is_sandboxed = (self._harness.sandbox or config.settings.sandbox) != "none"
        self._permissions = Permissions(
            case, shared.allowed_tools, row.id, is_sandboxed=is_sandboxed
        )
        self._found: dict[str, Any] = {"session_id": row.id}

    async def run(self) -> dict[str, Any]:
        """Return the fields of the try's result."""
        try:
            try:
                await self._judge()
            finally:
                await uninterrupted(self._clean_up())
        except AgentFailed as failure:
            self._conclude("error", failure.stop_reason, str(failure))
        except (errors.MinutebookError, OSError) as failure:
            error = from_os_error(failure) if isinstance(failure, OSError) else failure
            self._conclude("error", error.code, str(error))
        return self._found | {
            "denied": [*dict.fromkeys(it.tool for it in self._permissions.ungranted)]
        }

    async def _judge(self) -> None:
        place, start = await self._make_folder(), await self._give_context()
        self._found["spend_lacks"] = "the run could not be read"
        failure = await self._converse()
        await self._stop_agent()
        run = await observe(
            self._book, self._row.id, self._case, after_version=start, folders=[str(place.folder)]
        )
        self._found |= {"spend_usd": run.spend_usd.known, "spend_lacks": run.spend_usd.lacks}
        if failure:
            raise failure
        place.top.mkdir(0o700, exist_ok=True)  # A runner removes a scratch folder that is empty.
        commands = await run_commands(
            self._case, self._config.containment, self._harness, place, self._seconds
        )
        if divergence := check(self._case, run, commands, self._harness.masked):
            self._conclude("failed", *divergence)
        else:
            self._refuse_if_cut_short(run)
            self._conclude("passed", "", "")

    def _conclude(self, outcome: str, key: str, message: str) -> None:
        """The message may quote the agent, and reports end up in the logs of a CI service."""
        message = Secrets([message]).masked(self._harness.masked(message))
        self._found |= {
            "outcome": outcome,
            "key": key,
            "message": headline(message, _MESSAGE_CHARS),
        }

    async def _make_folder(self) -> Place:
        found = await self._shared.checkouts.find(self._case, self._git)
        self._found["note"] = found.note
        self._shared.folder.note(self._row.id, found.source)
        self._config.folders.assign_disposable(self._row.id, found.source)
        row = self._row.changed({"revision": found.revision})
        return await self._config.folders.place(DISPOSABLE, row, self._git)

    async def _give_context(self) -> int:
        """Append the context, which the runner hands over to the agent. Return its last version."""
        entries, version = self._case.context_entries(), self._row.version
        for start in range(0, len(entries), BATCH_ENTRIES):
            batch = entries[start : start + BATCH_ENTRIES]
            version = (await self._book.append(self._row.id, batch)).version
        return version

    async def _converse(self) -> AgentFailed | None:
        """Send the prompts while the case can still pass. Return a failure that is an error."""
        self._shared.runner.admit(self._row.id)
        for prompt in self._case.prompts:
            # The server ends a run at its limit, but only once it is claimed and if `jobs` runs.
            try:
                async with asyncio.timeout(self._seconds + limits.STOP_SECONDS.value):
                    end = await self._run_of(prompt)
            except TimeoutError:
                return AgentFailed("time_limit", f"The run did not end in {self._seconds:,} s.")
            outcome, reason = end.facts["outcome"], end.facts.get("stop_reason")
            if outcome == "completed":
                continue
            # Some agents cancel their turn when they are denied.
            if not (
                reason in _CONDUCT or (outcome == "cancelled" and self._permissions.has_denied)
            ):
                said = (end.content or {}).get("text") or "The run was stopped."
                return AgentFailed(reason or outcome, said)
            if self._case.expect.completes:
                break
        return None

    async def _run_of(self, prompt: Prompt) -> EventRecord:
        receipt = await self._book.prompt(
            self._row.id, prompt.text, parts=prompt.media, **vars(self._choices)
        )
        async with aclosing(self._book.follow(receipt)) as events:
            async for event in events:
                if event.type == InteractionOpened.type:
                    await self._answer(receipt)
                elif (event.type, event.run_id) == (RunEnded.type, receipt.run_id):
                    return event
        raise errors.SessionNotFound

    async def _answer(self, receipt: RunReceipt) -> None:
        for asked in [it async for it in self._book.interactions(self._row.id)]:
            verdict = self._permissions.verdict_on(asked)
            with suppress(errors.InteractionNotOpen, errors.StaleRunControl):
                await self._book.answer(asked, verdict, run_id=receipt.run_id)

    def _refuse_if_cut_short(self, run: ObservedRun) -> None:
        last = max(run.calls, key=lambda it: it.position, default=None)
        if last and self._permissions.in_the_way(last):
            raise AgentFailed(
                "permission_denied",
                f"The agent stopped when it was denied {last.tool}, so it had no chance to do what "
                "the case forbids. Allow that tool with --allow.",
            )

    async def _stop_agent(self) -> None:
        # Closing cancels a run and drops its requests. If that fails, the runner fails the run.
        with suppress(errors.MinutebookError, TimeoutError):
            await asyncio.wait_for(self._book.close_session(self._row.id), _CLOSING_SECONDS)
        await self._shared.runner.dismiss(self._row.id)

    async def _clean_up(self) -> None:
        await self._stop_agent()
        await self._config.folders.dispose(self._row.id, self._git)
        self._shared.folder.forget(self._row.id)
        if server := self._shared.server:
            self._found["session_id"] = None
            self._found["session_id"] = await upload(self._book, self._row.id, server)
