"""Reports errors in commands with several commits, which always finish once they have begun."""

from collections.abc import Iterator
from contextlib import contextmanager

from minutebook.domain import errors


@contextmanager
def after_first_commit(what: str) -> Iterator[None]:
    """Mark errors as "begun", since their codes would otherwise mean that nothing was stored."""
    try:
        yield
    except (errors.Overloaded, errors.StorageFull) as error:
        said = f"The {what} has begun, and the jobs role will finish it. {error}"
        raise type(error)(said, **error.details, begun=what) from error
