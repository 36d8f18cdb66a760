"""The events of scores. They are in their session's stream, so its key encrypts their notes."""

from datetime import datetime

from minutebook.domain.scores.values import Value
from minutebook.domain.session.events import SessionFacts, TextContent
from minutebook.domain.values import Model


class Scored(Model):
    """What a score is about: the session as it was at the scored version."""

    active_at: datetime
    model: str | None = None
    harness: str | None = None
    project: str | None = None


class ScoreFacts(SessionFacts):
    """With the author, these fields identify a score. A session has at most one of each."""

    name: str
    at_version: int | None = None
    model_labelled: bool = False


class ScoreAdded(ScoreFacts):
    """The actor gave a score to the session, or to its event at `at_version`.

    The content is the score's note. `value` is a number, a boolean or a category. A `name` or a
    category that might be personal is an alias. If the actor had given this score before,
    `replaces` is the version of that event. A score is `model_labelled` if a model gave it, and
    `given_in` is then the session of the agent, if it used its run's credential.
    """

    type = "session.score_added"
    content_model = TextContent

    value: Value
    scored: Scored
    replaces: int | None = None
    given_in: str | None = None


class ScoreWithdrawn(ScoreFacts):
    """The score that `author` gave at version `withdraws` was withdrawn, by them or an admin."""

    type = "session.score_withdrawn"

    author: str
    withdraws: int
