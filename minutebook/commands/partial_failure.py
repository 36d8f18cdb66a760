"""For a command of several commits, of which the first decides that the rest will follow."""

from collections.abc import Iterator
from contextlib import contextmanager

from minutebook.domain import errors


@contextmanager
def after_first_commit(what: str) -> Iterator[None]:
    """These codes would otherwise tell the caller that nothing was stored."""
    try:
        yield
    except (errors.Overloaded, errors.StorageFull) as error:
        said = f"The {what} has begun, and the jobs role will finish it. {error}"
        raise type(error)(said, **error.details, begun=what) from error
