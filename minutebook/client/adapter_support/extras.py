"""Says which extra to install when an adapter's framework is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Wraps a framework's imports, so that an `ImportError` names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This adapter needs its framework: pip install 'minutebook[{name}]'. ({error})"
        ) from error
