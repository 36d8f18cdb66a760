"""What a process is made of: components, and the capabilities that join them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from minutebook import __version__
from minutebook.domain import limits
from minutebook.domain.errors import Misconfigured
from minutebook.domain.values import is_identifier

if TYPE_CHECKING:
    from minutebook.host.lifecycle.scope import Scope

T = TypeVar("T")


@dataclass(frozen=True)
class Capability(Generic[T]):
    """A name for something that one component gives to others. `T` is all that they may assume."""

    name: str
    irreplaceable: bool = field(default=False, compare=False)
    """A fallback would quietly split the record, or seal it under another key."""


Capabilities = Sequence[Capability[Any]]


@dataclass(frozen=True)
class Component:
    """A descriptor. Making one has no effect; `start` puts each of its effects in its scope.

    A reload keeps a component that is equal to its successor, unless something that it `requires`
    or has as `optional` is replaced. What it `follows` may change under it.
    """

    name: str
    start: "Callable[[Scope], Awaitable[None]]" = field(compare=False)
    _: KW_ONLY
    version: str = __version__
    provides: Capabilities = ()
    requires: Capabilities = ()
    optional: Capabilities = ()
    follows: Capabilities = ()
    fallback: bool = False
    essential: bool = False
    reloadable: bool = False
    start_seconds: float | None = limits.START_SECONDS.value
    settings: object = field(default=None, repr=False)

    @property
    def needs(self) -> Capabilities:
        return (*self.requires, *self.optional, *self.follows)


def in_waves(components: Sequence[Component]) -> list[list[Component]]:
    """Each wave needs only those before it. Refuses a set that could not be started."""
    named = {component.name: component for component in components}
    providers: defaultdict[Capability[Any], list[Component]] = defaultdict(list)
    for component in components:
        if not is_identifier(component.name.rpartition(":")[2]):
            raise Misconfigured(f"{component.name[:40]!r} cannot name a component.")
        if named[component.name] is not component:
            raise Misconfigured(f"Two components are named {component.name}.")
        for capability in component.provides:
            providers[capability].append(component)
    for capability, rivals in providers.items():
        _check_providers(capability, rivals)
    order: TopologicalSorter[str] = TopologicalSorter()
    for component in components:
        _check_binding(component, providers)
        before = [it for need in component.needs for it in providers.get(need, ())]
        if component.fallback:
            before += [it for own in component.provides for it in providers[own] if not it.fallback]
        order.add(component.name, *(it.name for it in before))
    try:
        order.prepare()
    except CycleError as cycle:
        raise Misconfigured(f"Components need each other: {' -> '.join(cycle.args[1])}.") from None
    waves = []
    while ready := order.get_ready():
        waves.append([component for component in components if component.name in ready])
        order.done(*ready)
    return waves


def _check_providers(capability: Capability[Any], rivals: list[Component]) -> None:
    for is_fallback in (False, True):
        names = [it.name for it in rivals if it.fallback == is_fallback]
        if len(names) > 1:
            raise Misconfigured(f"Both {names[0]} and {names[1]} provide {capability.name}.")
        if is_fallback and names and capability.irreplaceable:
            raise Misconfigured(
                f"{names[0]} is a fallback for {capability.name}, which takes none."
            )


def _check_binding(component: Component, providers: dict[Capability[Any], list[Component]]) -> None:
    for need in () if component.reloadable else (*component.requires, *component.optional):
        if any(it.reloadable for it in providers.get(need, ())):
            raise Misconfigured(
                f"{component.name} would keep {need.name} past a reload that replaces it. "
                "Make it reloadable, or have it follow that."
            )
