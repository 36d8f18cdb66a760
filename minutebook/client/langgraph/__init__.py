"""A checkpointer for LangGraph."""

from typing import TYPE_CHECKING

from minutebook.client.adapter_support.extras import extra

__all__ = ["MinutebookSaver"]

if TYPE_CHECKING:
    from minutebook.client.langgraph.saver import MinutebookSaver


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with extra("langgraph"):
        from minutebook.client.langgraph.saver import MinutebookSaver

    return MinutebookSaver
