"""How an event keeps what an export must later say about the things that it counts."""

from collections.abc import Sequence

import orjson

from minutebook.domain.entries import CountedAs

NAME = "#counted_as"
"""The member of a content's `names` that holds the hints, as JSON."""


def noted(hints: Sequence[CountedAs]) -> str:
    """The text to store, which is empty if the hints say nothing that an export needs."""
    if not any(it.key or it.session_id for it in hints):
        return ""
    # A fingerprint is made from text, so it must not outlast that text's redaction.
    left_out = {"fingerprint", "may_be_retimed"}
    kept = [it.model_dump(mode="json", exclude=left_out, exclude_defaults=True) for it in hints]
    return orjson.dumps(kept).decode()
