"""Commitments to content that was stored without one, so that a bundle can prove it keylessly."""

from minutebook.domain.events import Facts


class ContentAttested(Facts):
    """The server opened content of storage format 1 for a bundle, and commits to what it found.

    `commitments` has what `content_commitment` would have been for each of the session's versions
    from `first`, or an empty string. The event is a stream to itself, and has no key.
    """

    type = "content.attested"

    session_id: str
    first: int
    commitments: list[str]
