"""A session store for the Claude Agent SDK."""

from typing import TYPE_CHECKING

from minutebook.client.adapter_support.extras import extra

__all__ = ["MinutebookSessionStore"]

if TYPE_CHECKING:
    from minutebook.client.claude.store import MinutebookSessionStore


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with extra("claude"):
        from minutebook.client.claude.store import MinutebookSessionStore

    return MinutebookSessionStore
