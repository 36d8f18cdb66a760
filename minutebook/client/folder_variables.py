"""Reads the environment variables that move an agent's folder."""

import os
from collections.abc import Mapping
from pathlib import Path


def folder_in(environ: Mapping[str, str], variable: str) -> Path | None:
    """The absolute path that a variable names, or None if it is unset or blank."""
    if not (value := environ.get(variable, "").strip()):
        return None
    # A service manager or a settings file sets a variable without a shell to expand the `~`.
    home = Path(environ.get("HOME") or Path.home())
    return Path(os.path.abspath(home / value[2:] if value.partition("/")[0] == "~" else value))
