"""The event that signs a bundle's statement, so that nobody who passes a bundle on can cut it."""

from minutebook.domain.events import Facts


class BundleStated(Facts):
    """The server stated what a bundle of the session must hold, and the actor asked for it.

    The statement lists each stream with its last version, and travels in the bundle. A checkpoint
    that covers this event signs it. This event's stream has no key, and holds only the times at
    which the same statement was made for the same actor.
    """

    type = "bundle.stated"

    session_id: str
    statement_sha256: str
