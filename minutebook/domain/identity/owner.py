"""An owner's stream, whose key makes digests that are equal across that owner's sessions."""

from minutebook.domain.events import Facts


class OwnerRegistered(Facts):
    """A person or service got an opaque id and a key. The directory says who it is."""

    type = "owner.registered"
