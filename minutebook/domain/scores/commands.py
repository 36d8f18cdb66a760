"""The commands that give and withdraw a score."""

from minutebook.domain.scores.values import GivenValue, Note, ScoreName
from minutebook.domain.session.commands import SessionCommand
from minutebook.domain.values import Count, Identifier


class ScoreCommand(SessionCommand):
    name: ScoreName
    at_version: Count | None = None
    """The version of the event that the score is about. By default it is about the session."""
    model_labelled: bool = False
    """Whether a model gave the score. It is always so for an agent with its run's credential."""


class AddScore(ScoreCommand):
    value: GivenValue
    """A number, a boolean or a category. Text such as "0.5" or "true" is read as what it spells."""
    note: Note = ""


class WithdrawScore(ScoreCommand):
    author: Identifier | None = None
    """The id of whoever gave the score. Only an admin may name anyone but the caller."""
