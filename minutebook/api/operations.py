"""A process's components, and its reloads."""

from typing import Annotated, Literal

from minutebook.domain import limits
from minutebook.domain.values import Count, Identifier, Model, at_most

ComponentState = Literal["active", "degraded", "pending", "failed", "standby"]
_Names = Annotated[list[Identifier], at_most(limits.OFFERED_NAMES)]


class ListComponents(Model):
    pass


class ComponentRow(Model):
    name: str
    version: str
    state: ComponentState
    reason: str = ""
    """Why it is not plainly active."""
    generation: int
    """The generation that it was started in."""
    retiring: bool = False
    """A reload has replaced it, and it is kept for the runs that began before."""
    provides: list[str] = []
    requires: list[str] = []
    optional: list[str] = []
    fallback: bool = False
    essential: bool = False
    reloadable: bool = False


class Components(Model):
    process: str
    """Random, and new at each start."""
    generation: int
    components: list[ComponentRow] = []
    leaks: list[str] = []
    """The last 100 effects that could not be released."""


class Reload(Model):
    pass


class Changes(Model):
    """A component that is replaced is among both the started and the stopped."""

    generation: Count = 0
    started: _Names = []
    stopped: _Names = []


class ReportReload(Changes):
    process: Identifier = "unnamed"
    refused: Identifier | None = None
    """The code of the error, if it changed nothing for that reason."""


class Reported(Model):
    pass
