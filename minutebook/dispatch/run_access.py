"""Limits a run's credential to the calls that the MCP tools and playback need."""

from typing import Any

from minutebook.api.declarations import Method
from minutebook.api.schedules import PAUSE_SCHEDULE
from minutebook.commands.runs.credentials import session_of
from minutebook.domain.events import Caller
from minutebook.domain.runs.choices import Choices
from minutebook.domain.runs.credentials import WIDE_GRANTS, RunGrant
from minutebook.domain.schedules.commands import Definition, ScheduleCommand
from minutebook.domain.schedules.state import Schedule
from minutebook.domain.values import Model
from minutebook.store.log.event_log import Log

# The schedule fields that an agent may set. The others limit spending, or deliver results into a
# session that may run in another mode.
_AGENTS_TERMS = {"name", "prompt", "cron", "timezone", "at", "choices", "max_fires", "carry_result"}
_PERSONS_TERMS = (
    Definition.model_fields.keys() - ScheduleCommand.model_fields.keys() - _AGENTS_TERMS
)


def why_refused(
    log: Log, caller: Caller, held: RunGrant, method: Method[Any, Any], request: Model, writes: bool
) -> str | None:
    """Why the call is refused, or None if allowed. Raises `Unauthenticated` after the run ends."""
    session = session_of(log, held)
    if held.grant not in WIDE_GRANTS:
        if method.agent_grant == "one_session" and vars(request)["session_id"] == held.grant:
            return None
        return "This credential can only read the session that it was issued for."
    if method.agent_grant not in ("one_session", *WIDE_GRANTS[: WIDE_GRANTS.index(held.grant) + 1]):
        return f"This run's credential does not allow {method.name}."
    if writes and session.live.choices.mode == "plan":
        return "The run is in plan mode, so its credential is read-only."
    is_shaping = isinstance(request, Definition | ScheduleCommand)
    if is_shaping and method is not PAUSE_SCHEDULE and not _agent_may_change(log, caller, request):
        return (
            "An agent may only create or change plan-mode schedules, "
            "and may not set their limits or origin session."
        )
    return None


def _agent_may_change(log: Log, caller: Caller, request: Model) -> bool:
    """Whether an agent may make this change to a schedule, which must be and stay in plan mode.

    Schedules run unattended, so an agent that edits a schedule gains the schedule's permissions.
    """
    asked = vars(request)
    choices = asked.get("choices") or Choices()
    if choices.mode not in (None, "plan") or choices.limits:
        return False
    if any(asked.get(term) is not None for term in _PERSONS_TERMS):
        return False
    if not isinstance(request, ScheduleCommand):
        return True
    schedule = log.owned(Schedule, caller.scope, request.schedule_id, deleted=True)
    # The command is stored only at this version, so the mode cannot be raised in between.
    if not (version := request.expected_version) or version > schedule.version:
        return False
    schedule = log.as_of(schedule, version)
    if schedule.terms.origin_session_id and asked.get("prompt") is not None:
        return False
    return schedule.terms.choices.mode == "plan"
