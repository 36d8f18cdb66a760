"""The rule for adding and removing single labels, while the others stay as they are."""

from typing import NamedTuple

from minutebook.domain import errors, limits
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.session.commands import UpdateSession


class Labelling(NamedTuple):
    """A session's labels, as text and as the digests that filters, holds and erasures go by.

    A digest outlives its text if that was redacted, masked by a purge or lost in a restore.
    """

    text: dict[str, str]
    digests: list[str]


def after(before: Labelling, command: UpdateSession, naming: OwnerNameHasher) -> Labelling | None:
    """The labels that the command leaves, or None if it does not change them."""
    added, removed = command.add_labels or {}, {*command.remove_labels}
    if command.labels is not None:
        if added or removed:
            said = "Give labels to replace them all, or add and remove some, but not both."
            raise errors.InvalidArgument(said, field="labels")
        return Labelling(command.labels, naming.labels(command.labels))
    if removed & added.keys():
        said = "remove_labels: a label cannot be both added and removed."
        raise errors.InvalidArgument(said, field="remove_labels")
    digests = {*before.digests}
    for key in removed | added.keys():
        if naming.label(key, "") in digests:
            digests -= _digests_of(key, before, added.get(key), naming)
    kept = {key: value for key, value in before.text.items() if key not in removed}
    labelling = Labelling(kept | added, sorted(digests.union(naming.labels(added))))
    limits.LABELS.check(len(labelling.text))
    return None if labelling == before else labelling


def _digests_of(key: str, had: Labelling, new: str | None, naming: OwnerNameHasher) -> set[str]:
    """Finding a label's digests takes its value. If that is gone, the new one may be the same."""
    for value in (had.text.get(key), new or None):
        if value is not None and naming.label(key, value) in had.digests:
            return {*naming.labels({key: value})}
    raise errors.InvalidArgument(
        "That label's value was redacted, masked or lost, so it cannot be changed by itself. "
        "Replace all of the session's labels instead.",
        field="labels",
    )
