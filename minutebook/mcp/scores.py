"""The tools with which an agent scores sessions. Whatever it gives is marked as model-labelled."""

from functools import partial
from typing import Annotated

from pydantic import Field

from minutebook.api.scores import Score
from minutebook.client.blocking import Client
from minutebook.domain.scores.values import GivenValue, Note, ScoreName
from minutebook.domain.values import Count, Name
from minutebook.mcp.cursors import Paged
from minutebook.mcp.paging import by_rank, cut, filled
from minutebook.mcp.server import Json, Tool
from minutebook.mcp.sessions import OfSession

_NOTE_CHARS = 600


class WithdrawScore(OfSession):
    """Withdraw a score that add_score gave."""

    name: Annotated[ScoreName, Field(description="What is measured, such as correctness.")]
    at_version: Annotated[
        Count | None, Field(description="One message's version. By default, the whole session.")
    ] = None


class AddScore(WithdrawScore):
    """Record your verdict on a session or on one message. It is marked as a model's. Scoring the
    same name again replaces the earlier score, and never a person's."""

    value: Annotated[GivenValue, Field(description="A number, a boolean or a short category.")]
    note: Annotated[Note, Field(description="The reason. Include no secret.")] = ""


class ListScores(Paged):
    """A session's scores from people and models, oldest first, with long notes cut."""

    session_id: Name


def tools(book: Client) -> list[Tool]:
    return [
        Tool("add_score", AddScore, partial(_add, book), writes=True),
        Tool("withdraw_score", WithdrawScore, partial(_withdraw, book), writes=True),
        Tool("list_scores", ListScores, partial(_list, book)),
    ]


def _add(book: Client, asked: AddScore) -> Json:
    return _row(book.add_score(**vars(asked), model_labelled=True))


def _withdraw(book: Client, asked: WithdrawScore) -> Json:
    book.withdraw_score(**vars(asked), model_labelled=True)
    return {"withdrawn": True}


def _list(book: Client, asked: ListScores) -> Json:
    return by_rank("scores", asked, book.scores(asked.session_id), lambda it: it.version, _row)


def _row(score: Score) -> Json:
    shown = score.model_dump(mode="json", exclude={"session_id", "kind"})
    shown["note"] = cut(score.note, _NOTE_CHARS)
    return filled(shown) | {"value": score.value}  # `filled` drops a value that is false.
