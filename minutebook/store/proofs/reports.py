"""What one kind of outside evidence adds to the result of verifying a log."""

from typing import NamedTuple


class Report(NamedTuple):
    sentences: list[str]
    caveats: list[str]
    facts: dict[str, object]
    """The same for a script, as further keys of the JSON result."""
