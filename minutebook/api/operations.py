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
    generation: int
    retiring: bool = False
    provides: list[str] = []
    requires: list[str] = []
    optional: list[str] = []
    fallback: bool = False
    essential: bool = False
    reloadable: bool = False


class Components(Model):
    process: str
    generation: int
    components: list[ComponentRow] = []
    leaks: list[str] = []


class Reload(Model):
    pass


class Changes(Model):
    generation: Count = 0
    started: _Names = []
    stopped: _Names = []


class ReportReload(Changes):
    process: Identifier = "unnamed"
    refused: Identifier | None = None


class Reported(Model):
    pass
