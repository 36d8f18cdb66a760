"""How a suite says which rule is broken."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from minutebook.domain.errors import MinutebookError

T = TypeVar("T")


class RuleBroken(AssertionError):
    """What was checked does not conform. `rule` is the name that the manual lists."""

    def __init__(self, rule: str, problem: str) -> None:
        super().__init__(rule, problem)
        self.rule = rule
        self.problem = problem

    def __str__(self) -> str:
        return f"The rule {self.rule} is broken. {self.problem}"


class Unmet(Exception):
    """Raised within a `rule`, which adds its name."""


def require(holds: object, problem: str) -> None:
    """Unlike `assert`, this survives `python -O`."""
    if not holds:
        raise Unmet(problem)


@contextmanager
def rule(name: str) -> Iterator[None]:
    """Any failure breaks the rule. Another's message may hold a secret, so it is not quoted."""
    try:
        yield
    except (Unmet, MinutebookError) as error:
        raise RuleBroken(name, str(error)) from error.__cause__
    except Exception as error:
        raise RuleBroken(name, f"It raised {type(error).__name__}.") from error


def at_once(count: int, work: Callable[[int], T]) -> list[T]:
    barrier = threading.Barrier(count)

    def released(number: int) -> T:
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(released, range(count)))
