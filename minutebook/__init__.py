"""Minutebook: the system of record for AI-agent sessions."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = ["AsyncClient", "Client", "MinutebookError", "__version__"]

if TYPE_CHECKING:
    from minutebook.client.asynchronous import AsyncClient
    from minutebook.client.blocking import Client
    from minutebook.domain.errors import MinutebookError

# Loaded on first use, so that `minutebook --help` does not pay for them.
_MODULES = {
    "AsyncClient": "minutebook.client.asynchronous",
    "Client": "minutebook.client.blocking",
    "MinutebookError": "minutebook.domain.errors",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'minutebook' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
