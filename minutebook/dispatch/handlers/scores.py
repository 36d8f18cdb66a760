"""Handlers for scores."""

from asyncio import to_thread

from minutebook.api import scores as api
from minutebook.api.base import Deleted
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain.scores.commands import AddScore, WithdrawScore
from minutebook.projections.from_log import scores as from_log
from minutebook.projections.inventory.score_report import report
from minutebook.stream import cursors


@handles(api.ADD_SCORE)
async def add_score(context: Context, command: AddScore) -> api.ScoreResult:
    done = await context.backend.scores.add(context.caller, command)
    [score] = await to_thread(list, from_log.rows(context.log, done.state.id, [done.state.version]))
    return api.ScoreResult(score=score, token=done.token)


@handles(api.WITHDRAW_SCORE)
async def withdraw_score(context: Context, command: WithdrawScore) -> Deleted:
    done = await context.backend.scores.withdraw(context.caller, command)
    return Deleted(token=done.token)


@handles(api.LIST_SCORES)
def list_scores(context: Context, query: api.ListScores) -> api.ScorePage:
    cursors.position_of_token(context.log, query.token)
    return from_log.page(context.log, context.session(query.session_id).id, query)


@handles(api.GET_SCORE_REPORT)
async def get_score_report(context: Context, query: api.GetScoreReport) -> api.ScoreReport:
    model = await context.complete_model("inventory", query, query.page_token)
    return await to_thread(report, model, context.log, context.scope, query)
