"""Runs a suite of cases on a runner in this process, and reports on the terminal and as JUnit."""

import asyncio
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from minutebook.cases.files import SUFFIXES, find_cases, read_case
from minutebook.cli.common import async_client, options
from minutebook.cli.output import terminal
from minutebook.cli.trials import render
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import errors
from minutebook.domain.failures import as_coded_error, from_os_error
from minutebook.domain.runs.choices import listed
from minutebook.domain.values import well_formed
from minutebook.host.embedded import Embedded
from minutebook.host.lifecycle.plugins import with_harnesses
from minutebook.host.settings import Settings
from minutebook.host.startup.runner import temporary_runner
from minutebook.trials.junit import junit_xml
from minutebook.trials.one_try import CaseFile
from minutebook.trials.results import Results, Try
from minutebook.trials.suite import Suite
from minutebook.trials.suite_folder import SuiteFolder

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def read_cases(given: Sequence[Path]) -> list[CaseFile]:
    """Read every case before any is run, so that a mistake in a file costs no tokens."""
    paths = {it.resolve(): it for each in given for it in find_cases(each)}.values()
    return [CaseFile(well_formed(str(it)), read_case(it)) for it in paths]


@dataclass
class Report:
    results: Results


@contextmanager
def junit_file(path: Path | None) -> Iterator[Report]:
    """Write the report however the block ends, so that an earlier pass never stays in the file."""
    report = Report(Results([Try(harness="minutebook", case="minutebook test")], Fraction(1)))
    if path is None:
        yield report
        return
    if path.suffix.lower() in SUFFIXES:
        raise errors.InvalidArgument(f"--junit: {path} is named like a case; name an XML file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        try:
            yield report
        except Exception as failure:
            error = from_os_error(failure) if isinstance(failure, OSError) else failure
            coded = as_coded_error(error)
            report.results.give_up(coded.code, str(coded))
            raise
        finally:
            file.write(junit_xml(report.results))


async def run(suite: Suite) -> int:
    """Return the exit status. A signal stops the tries, but never their cleaning up."""
    work, signals = asyncio.create_task(_run(suite)), list[int]()

    def stop(number: int) -> None:
        if not signals:
            work.cancel()
        signals.append(number)

    for number in _STOPPING:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # Respect nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    await asyncio.wait([work])
    if work.cancelled():
        terminal.complain("The test was stopped, and its agents and worktrees are gone.")
        return 128 + signals[0]
    work.result()
    render.summary(suite)
    return 0 if suite.results.passed else 1


async def _run(suite: Suite) -> None:
    settings = _settings([it.harness or "" for it in suite.agents])
    folder = SuiteFolder(settings.work_path(), suite.id)
    async with async_client() as book:
        is_member = (await book.identity()).role == "member"
        async with folder.held():
            if not is_member:
                async with temporary_runner(book, settings) as runner:
                    return await suite.run(book, runner, folder, render.one_try)
            # A member may record sessions on the server, but may not drive runs there.
            store = Settings.model_construct(
                home=folder.path / "store", roles=["projector", "jobs"], prices=settings.prices
            )
            async with (
                AsyncClient.over(Embedded(store), store.home) as scratch,
                temporary_runner(scratch, settings, store) as runner,
            ):
                return await suite.run(scratch, runner, folder, render.one_try, book)


def _settings(names: Sequence[str]) -> Settings:
    """This machine's settings, with only the named harnesses."""
    own = Settings.load(options.home, server=options.server, runner_drain_seconds=0)
    settings = with_harnesses(own)
    for name in names:
        if name not in settings.harnesses:
            raise errors.HarnessUnavailable(
                f"A test runs its agents on this machine, and {settings.home / 'minutebook.toml'} "
                f"has no harness {name}. It has {listed([*settings.harnesses])}.",
                harness=name,
            )
    settings.harnesses = {name: settings.harnesses[name] for name in names}
    return settings
