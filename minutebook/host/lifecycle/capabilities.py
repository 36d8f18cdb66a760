"""Capabilities, which components give to each other, and the pins that keep one loaded."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Capability(Generic[T]):
    """A name for something that one component gives to others. `T` is all that they may assume."""

    name: str
    irreplaceable: bool = field(default=False, compare=False)
    """A fallback would quietly split the record, or seal it under another key."""


Capabilities = Sequence[Capability[Any]]


@dataclass(eq=False)
class Pin(Generic[T]):
    capability: Capability[T]
    value: T
    generation: int
    on_release: Callable[["Pin[T]"], None]
    overdue: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the value is about to be unloaded, pinned or not."""

    def release(self) -> None:
        self.on_release(self)
