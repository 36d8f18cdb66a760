"""Helpers with which the conformance suites check rules and report the broken one."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from minutebook.domain.errors import MinutebookError

T = TypeVar("T")


class RuleBroken(AssertionError):
    """A conformance check failed. `rule` is the rule's name, as the docs list it."""

    def __init__(self, rule: str, problem: str) -> None:
        super().__init__(rule, problem)
        self.rule = rule
        self.problem = problem

    def __str__(self) -> str:
        return f"The rule {self.rule} is broken. {self.problem}"


class Unmet(Exception):
    """A failed requirement. The enclosing `rule` block turns it into `RuleBroken`."""


def require(holds: object, problem: str) -> None:
    """Unlike `assert`, this survives `python -O`."""
    if not holds:
        raise Unmet(problem)


@contextmanager
def rule(name: str) -> Iterator[None]:
    """Turns any exception into `RuleBroken`.

    The message of an exception that is not Minutebook's is left out, because it may hold a secret.
    """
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
