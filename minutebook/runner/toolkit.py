"""What one generation of the configuration lets runs use."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from minutebook.domain import errors
from minutebook.domain.running import Choices, Harness
from minutebook.runner.probing import Probed, probe
from minutebook.runner.settings import RunnerSettings
from minutebook.runner.workspaces import Workspaces

_PROBE_AGAIN_SECONDS = 30
_logger = logging.getLogger("minutebook")


class Harnessed:
    """A harness, and what the last probe found."""

    def __init__(self, name: str, settings: RunnerSettings, folders: Workspaces) -> None:
        self.name = name
        self.probed = Probed(
            settings.harnesses[name], Harness(name=name, problem="It is still starting.")
        )
        self.answered = asyncio.Event()
        self._settings = settings
        self._folders = folders

    async def keep_probing(self, *, quiet: bool) -> None:
        """Until it works."""
        while True:
            try:
                self.probed = await probe(
                    self.name, self.probed.settings, self._folders.scratch("probe")
                )
            except OSError as error:
                self._rule_out(str(errors.from_os_error(error)))
            finally:
                self.answered.set()
            if not (problem := self.probed.harness.problem):
                return
            if not quiet:
                about = {"harness": self.name, "problem": problem}
                _logger.warning("harness_unavailable", extra=about)
            await asyncio.sleep(_PROBE_AGAIN_SECONDS)

    def _rule_out(self, problem: str) -> None:
        self.probed = replace(
            self.probed, harness=self.probed.harness.changed({"problem": problem})
        )


@dataclass(frozen=True)
class Toolkit:
    settings: RunnerSettings
    folders: Workspaces
    harnesses: Mapping[str, Harnessed]

    def can_take(self, choices: Choices, claimed_with: "Toolkit") -> bool:
        """A run that another generation has claimed, as it was being replaced."""
        harness, workspace = self.harnesses.get(choices.harness or ""), choices.workspace or ""
        same_place = self.folders.places.get(workspace) == claimed_with.folders.places.get(
            workspace
        )
        return bool(harness and not harness.probed.harness.problem and same_place)

    def starts_alike(self, other: "Toolkit", harness: str) -> bool:
        """Whether an agent that the other has started is one that this would have."""
        return (
            self.folders is other.folders
            and self.harnesses.get(harness) is other.harnesses[harness]
        )


class Pinned(NamedTuple):
    """The toolkit stays loaded until `release`, or until shortly after `overdue` is set."""

    toolkit: Toolkit
    generation: int
    overdue: asyncio.Event
    release: Callable[[], None]
