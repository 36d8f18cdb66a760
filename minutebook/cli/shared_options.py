"""Lets several commands take one list of options that is declared once."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

Command = Callable[..., None]


def with_options(declared: type, *, last: bool = False) -> Callable[[Command], Command]:
    """Gives a command one option for each field of a dataclass.

    The options come before the command's keyword-only parameters, or after them if `last` is true.
    The command finds their values in its `typer.Context`, as `context.params`.
    """
    shared = dict(signature(declared).parameters)
    if last:
        shared = {name: it.replace(kind=it.KEYWORD_ONLY) for name, it in shared.items()}

    def decorate(command: Command) -> Command:
        def run(**given: Any) -> None:
            command(**{name: value for name, value in given.items() if name not in shared})

        own = signature(command)
        parameters = sorted([*own.parameters.values(), *shared.values()], key=lambda it: it.kind)
        vars(wraps(command)(run))["__signature__"] = own.replace(parameters=parameters)
        return run

    return decorate
