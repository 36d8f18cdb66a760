"""The rules for giving, replacing and withdrawing a score.

Each score in force holds a claim that names its author and its event. Keeping them in the
session's state instead would make every append to a scored session slower.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Change, Claim
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.scores.commands import AddScore, ScoreCommand, WithdrawScore
from minutebook.domain.scores.events import ScoreAdded, Scored, ScoreFacts, ScoreWithdrawn
from minutebook.domain.scores.stored_text import stored_category, stored_name
from minutebook.domain.session.events import TextContent
from minutebook.domain.session.state import Session


class Author(NamedTuple):
    """An agent acts as its owner, so `is_model` is what keeps it off its owner's own scores."""

    actor: str
    is_model: bool
    agent_session_id: str | None = None

    @property
    def prefix(self) -> str:
        """How the digests of this author's claims begin."""
        return f"{self.actor} {'model' if self.is_model else 'person'} "


def author_of(caller: Caller, command: ScoreCommand) -> Author:
    agent_session_id = caller.run.session_id if caller.run else None
    return Author(caller.actor, command.model_labelled or bool(caller.run), agent_session_id)


def author_to_withdraw(caller: Caller, command: WithdrawScore) -> Author:
    """An admin can withdraw anyone's score, such as that of a reviewer who has left."""
    author = author_of(caller, command)
    if command.author in (None, author.actor):
        return author
    if caller.role != "admin" or caller.run:
        raise errors.PermissionDenied("Only an admin may withdraw someone else's score.")
    return author._replace(actor=command.author or "")


def scores_of(session_id: str) -> str:
    """The claim scope of a session's scores that are neither replaced nor withdrawn."""
    return f"scores:{session_id}"


def version_in(claim: Claim) -> int:
    """The version of the event that gave the score."""
    return int(claim.digest.rpartition(" ")[2])


def scored(then: Session, now: Session) -> Scored:
    """A prompt is recorded before its model is known, so it counts under the session's model."""
    return Scored(
        active_at=then.updated_at,
        model=then.model or now.model,
        harness=_harness(then) or _harness(now),
        project=now.origin.project,
    )


def add(
    session: Session,
    command: AddScore,
    author: Author,
    given: Sequence[Claim],
    about: Scored,
    naming: OwnerNameHasher,
    known_names: Mapping[str, str],
) -> Change:
    """`given` has the author's claims, and `known_names` has the names behind `about`'s aliases."""
    value, which = command.value, identified(command, author, naming)
    earlier = _find(given, author, which)
    limits.AUTHOR_SCORES.check(len(given) + (earlier is None))
    spelled = {which.name: command.name}
    if isinstance(category := command.value, str):
        value = stored_category(category, naming)
        spelled[value] = category
    facts = ScoreAdded(
        **vars(which),
        value=value,
        scored=about,
        replaces=version_in(earlier) if earlier else None,
        given_in=author.agent_session_id,
    )
    names = {it: known_names[it] for it in (about.model, about.project) if it and it in known_names}
    names |= {stored: typed for stored, typed in spelled.items() if stored != typed}
    content = TextContent(text=command.note, names=names or None) if command.note or names else None
    claim = Claim(scores_of(session.id), f"{_place(author, which)}{session.version + 1}")
    return Change(facts, content, claims=(claim,), drops=(earlier,) if earlier else ())


def withdraw(author: Author, given: Sequence[Claim], which: ScoreFacts) -> Change:
    if (claim := _find(given, author, which)) is None:
        raise errors.ScoreNotFound
    identity = which.model_dump(include=set(ScoreFacts.model_fields))
    facts = ScoreWithdrawn(**identity, author=author.actor, withdraws=version_in(claim))
    return Change(facts, drops=(claim,))


def identified(command: ScoreCommand, author: Author, naming: OwnerNameHasher) -> ScoreFacts:
    return ScoreFacts(
        name=stored_name(command.name, naming),
        at_version=command.at_version,
        model_labelled=author.is_model,
    )


def _place(author: Author, which: ScoreFacts) -> str:
    """A stored name has no space, so no place is the beginning of another."""
    return f"{author.prefix}{which.at_version or 0} {which.name} "


def _find(given: Sequence[Claim], author: Author, which: ScoreFacts) -> Claim | None:
    place = _place(author, which)
    return next((claim for claim in given if claim.digest.startswith(place)), None)


def _harness(session: Session) -> str | None:
    return session.live.choices.harness or session.origin.harness
