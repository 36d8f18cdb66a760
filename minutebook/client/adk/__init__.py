"""A session service for Google's Agent Development Kit."""

from typing import TYPE_CHECKING

from minutebook.client.adapter_support.extras import extra

__all__ = ["MinutebookSessionService"]

if TYPE_CHECKING:
    from minutebook.client.adk.service import MinutebookSessionService


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with extra("adk"):
        from minutebook.client.adk.service import MinutebookSessionService

    return MinutebookSessionService
