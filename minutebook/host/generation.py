"""One configuration's components, and the pins that keep them loaded."""

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

from minutebook.host.components import Capability, Component
from minutebook.wire.operating import ComponentState

if TYPE_CHECKING:
    from minutebook.host.scope import Scope

T = TypeVar("T")


@dataclass(eq=False)
class Part:
    """A component as it turned out. Generations share a part that a reload has kept."""

    component: Component
    since: int
    state: ComponentState
    reason: str = ""
    scope: "Scope | None" = None
    error: Exception | None = None

    def condition(self) -> tuple[ComponentState, str]:
        if self.scope and self.scope.dead_task:
            return "degraded", f"Its task {self.scope.dead_task} has died."
        if self.scope and (trouble := self.scope.trouble()):
            return "degraded", trouble
        return self.state, self.reason


@dataclass(eq=False)
class Generation:
    number: int
    waves: list[list[Part]] = field(default_factory=list)
    provided: dict[Capability[Any], object] = field(default_factory=dict)
    providers: dict[Capability[Any], Part] = field(default_factory=dict)
    pins: set["Pin"] = field(default_factory=set)
    unpinned: asyncio.Event = field(default_factory=asyncio.Event)
    overdue: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def parts(self) -> list[Part]:
        return [part for wave in self.waves for part in wave]

    def has(self, scope: "Scope") -> bool:
        return any(part.scope is scope for part in self.parts)

    async def until_unpinned(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                while self.pins:
                    self.unpinned.clear()
                    await self.unpinned.wait()
        except TimeoutError:
            self.overdue.set()


class Pin:
    def __init__(self, generation: Generation) -> None:
        self.generation = generation.number
        self.overdue = generation.overdue
        """Set when the generation is about to unload, pinned or not."""
        self._of = generation
        generation.pins.add(self)

    def find(self, capability: Capability[T]) -> T | None:
        return cast("T | None", self._of.provided.get(capability))

    def release(self) -> None:
        self._of.pins.discard(self)
        self._of.unpinned.set()
