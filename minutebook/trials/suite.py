"""Runs every case against every agent, with as many tries at once as each harness allows."""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import product

from minutebook.cases.model import CallPattern
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain.runs.choices import Choices, check_supported
from minutebook.runner.service import Runner
from minutebook.runner.tasks import cancel_and_wait
from minutebook.trials.checkouts import Checkouts
from minutebook.trials.one_try import CaseFile, Shared, run_try
from minutebook.trials.results import Results, Try
from minutebook.trials.suite_folder import SuiteFolder


class Suite:
    def __init__(
        self,
        files: Sequence[CaseFile],
        agents: Sequence[Choices],
        *,
        repeat: int,
        pass_rate: Fraction,
        workspace: str | None,
        allowed_tools: Sequence[CallPattern],
    ) -> None:
        self.id = secrets.token_hex(4)
        """The value of the label `test` on each try's session."""
        self.agents = agents
        self._workspace = workspace
        self._allowed_tools = allowed_tools
        self._plan = [*product(files, agents, range(1, repeat + 1))]
        planned = [
            Try(case=file.name, harness=agent.harness or "", model=agent.model, number=number)
            for file, agent, number in self._plan
        ]
        self.results = Results(planned, pass_rate)

    async def run(
        self,
        book: AsyncClient,
        runner: Runner,
        folder: SuiteFolder,
        show: Callable[[Try], None],
        server: AsyncClient | None = None,
    ) -> None:
        """Fill in `results`, and `show` each try as it ends. `runner` is a temporary one.

        With a `server`, each try is copied there from `book`.
        """
        config, tries = runner.run_config, self.results.tries
        for agent in self.agents:
            check_supported(config.harnesses[agent.harness or ""].probed.harness, agent)
        checkouts = Checkouts(config, self._workspace)
        shared = Shared(self.id, book, runner, checkouts, self._allowed_tools, folder, server)
        await folder.clean_up_after_others(config)
        # No other runner offers this workspace, so none can claim a try and run it elsewhere.
        config.folders.offer_disposable()
        await runner.offer()

        async def work(waiting: Iterator[int]) -> None:
            for index in waiting:
                file, agent, _ = self._plan[index]
                tries[index] = await run_try(shared, file, agent, tries[index])
                show(tries[index])

        workers: list[asyncio.Task[None]] = []
        for name, harness in config.settings.harnesses.items():
            own = iter([index for index, it in enumerate(tries) if it.harness == name])
            workers += [asyncio.create_task(work(own)) for _ in range(harness.concurrency)]
        try:
            done, _ = await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
            for worker in done:
                worker.result()
        finally:
            await cancel_and_wait(*workers)
