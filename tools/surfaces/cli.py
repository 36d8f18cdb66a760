"""The command line: each command, its arguments by position, and each spelling of its flags."""

import re
from typing import Any

import typer

from minutebook.domain.events import Json
from tools.compatibility import Fields, Promises
from tools.surfaces.annotations import shapes
from tools.surfaces.promises import default, promise


def surface(app: typer.Typer) -> Promises:
    return _commands(typer.main.get_command(app), "minutebook")


def _commands(command: Any, path: str) -> Promises:
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    fields: Fields = {f"argument{n}": _parameter(it) for n, it in enumerate(arguments, start=1)}
    for option in (it for it in command.params if it not in arguments):
        fields[option.opts[0]] = _parameter(option)
        # An alias is never required, even if its flag is, so adding an alias breaks nothing.
        for spelling in (*option.opts[1:], *option.secondary_opts):
            fields[spelling] = _parameter(option, alias=True)
    promised = {path: fields}
    for name, child in getattr(command, "commands", {}).items():
        promised |= _commands(child, f"{path} {name}")
    return promised


def _parameter(parameter: Any, *, alias: bool = False) -> Json:
    if getattr(parameter, "is_flag", False):
        return {"switch": True} | default(parameter.default or None)
    accepts = {it.named for it in shapes(parameter.type_descriptor.annotation, __name__)}
    # Changing a type to a list or to `str` breaks no command line, so normalise both.
    accepts = {re.sub(r"^list\[(.*)]$", r"\1", it) for it in accepts}
    described = promise(
        accepts={"Any" if it == "str" else it for it in accepts},
        many=parameter.multiple or parameter.nargs == -1,
        required=parameter.required and not alias,
    )
    return described | {"switch": False} | default(parameter.default)
