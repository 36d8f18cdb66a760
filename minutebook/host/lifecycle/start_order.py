"""Orders components so that each starts after those that it needs."""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from minutebook.domain.errors import Misconfigured
from minutebook.domain.values import is_identifier
from minutebook.host.lifecycle.capabilities import Capability
from minutebook.host.lifecycle.components import Component


def in_waves(components: Sequence[Component]) -> list[list[Component]]:
    """Group components into waves that depend only on earlier ones, or raise `Misconfigured`."""
    named = {component.name: component for component in components}
    providers: defaultdict[Capability[Any], list[Component]] = defaultdict(list)
    for component in components:
        if not is_identifier(component.name.rpartition(":")[2]):
            raise Misconfigured(f"{component.name[:40]!r} is not a valid component name.")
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
                f"{names[0]} is a fallback for {capability.name}, which does not allow fallbacks."
            )


def _check_binding(component: Component, providers: dict[Capability[Any], list[Component]]) -> None:
    for need in () if component.reloadable else (*component.requires, *component.optional):
        if any(it.reloadable for it in providers.get(need, ())):
            raise Misconfigured(
                f"{component.name} would keep using the old {need.name} after a reload. "
                f"Make {component.name} reloadable, or list {need.name} under follows."
            )
