"""Methods that give, list and report the scores of sessions."""

from datetime import date, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator

from minutebook.api.access import READ_BY_ID, READ_FACTS
from minutebook.api.base import Deleted, Query, RowsPage
from minutebook.api.declarations import GET, POST, ApiService, ClientCall
from minutebook.api.names import NameOf
from minutebook.domain import limits
from minutebook.domain.scores.commands import AddScore, WithdrawScore
from minutebook.domain.scores.values import ScoreName, Value, ValueKind
from minutebook.domain.values import Model, Name, at_most, page_size

SCORE = READ_BY_ID._replace(act="write")
"""Whoever may read a session may score it. It is the only change that an auditor can make."""

Dimension = Literal["model", "harness", "project", "day", "week", "month"]


def _as_day(typed: str) -> str:
    try:
        return typed and date.fromisoformat(typed).isoformat()
    except ValueError:
        raise ValueError("give a whole day, such as 2026-03-01") from None


_Day = Annotated[Name, AfterValidator(_as_day)]
_ReportPage = Annotated[int, page_size(limits.SCORE_REPORT_ROWS)]


class Score(Model):
    session_id: str
    name: str
    value: Value
    """A number, a boolean or a category."""
    kind: ValueKind
    at_version: int | None = None
    """The version of the event that the score is about. It is absent for the whole session."""
    note: str = ""
    author: str
    author_name: Annotated[str | None, NameOf("author")] = None
    model_labelled: bool = False
    """Whether a model gave the score, with the credential of `author`."""
    created_at: datetime
    version: int
    """The version of the score's own event. Redacting that event removes the note."""


class ScoreResult(Model):
    score: Score
    token: str


class ListScores(Query):
    session_id: Name
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ScorePage(Model):
    scores: list[Score] = []
    next_page_token: str = ""


class GetScoreReport(Query):
    by: Annotated[list[Dimension], at_most(limits.FILTER_VALUES)] = []
    """What to group by, besides each score's name and kind and whether a model gave it."""
    name: ScoreName | None = None
    since: _Day = ""
    """Days, as YYYY-MM-DD: since is included and until is not. A score counts on the day of the
    activity that it is about, not on the day that it was given.
    """
    until: _Day = ""
    timezone: Name = ""
    """The IANA time zone of every day in the request and the reply. By default, it is UTC."""
    model: Name = ""
    harness: Name = ""
    project: Name = ""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    page_size: _ReportPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ScoreSummary(Model):
    """The scores of one group. A dimension is absent if it was not grouped by or is unknown."""

    name: str
    kind: ValueKind
    model_labelled: bool = False
    model: str | None = None
    harness: str | None = None
    project: str | None = None
    day: str | None = None
    week: str | None = None
    """The ISO 8601 week, which begins on a Monday, as in 2026-W10."""
    month: str | None = None
    category: str | None = None
    """Each category has a row of its own."""
    count: int
    mean: float | None = None
    """The mean of numbers, or the share of booleans that are true."""
    min: float | None = None
    max: float | None = None
    share: float | None = None
    """The share of the group's categories that are this one."""


class ScoreReport(Model):
    rows: list[ScoreSummary] = []
    next_page_token: str = ""


SCORES = ApiService("ScoreService", "scores.proto", "Gives, lists and reports scores of sessions.")

ADD_SCORE = SCORES.method(
    AddScore,
    ScoreResult,
    POST("/sessions/{session_id}/scores"),
    doc="Scores a session, or one of its events. It replaces the caller's earlier score of that "
    "name for the same session or event.",
    access=SCORE,
    target="session_id",
    audits_reply=False,
    agent_grant="memory",
    client=ClientCall(positional=["session_id", "name", "value"], gives="score"),
)

WITHDRAW_SCORE = SCORES.method(
    WithdrawScore,
    Deleted,
    POST("/sessions/{session_id}/scores/withdraw"),
    doc="Withdraws a score that the caller gave. An admin may withdraw anyone's.",
    access=SCORE,
    target="session_id",
    audits_reply=False,
    agent_grant="memory",
    client=ClientCall(gives=None),
)

LIST_SCORES = SCORES.method(
    ListScores,
    ScorePage,
    GET("/sessions/{session_id}/scores"),
    doc="Lists a session's scores that are neither replaced nor withdrawn, oldest first.",
    access=READ_BY_ID,
    target="session_id",
    agent_grant="one_session",
    client=ClientCall("scores", each="scores"),
)

GET_SCORE_REPORT = SCORES.method(
    GetScoreReport,
    ScoreReport,
    GET("/score-report"),
    doc="Summarises the scores of many sessions in groups. Those of models and those of people "
    "are never in one row.",
    access=READ_FACTS,
    target=None,
    client=ClientCall("score_report", each="rows", page_size=limits.SCORE_REPORT_ROWS.value),
)
