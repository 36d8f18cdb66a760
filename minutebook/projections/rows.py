"""A session's state as its owner sees it, with the text fetched from the log."""

from minutebook.domain.messages import Usage
from minutebook.domain.session import description as text
from minutebook.domain.session.events import PlanContent
from minutebook.domain.session.lifecycle import actions
from minutebook.domain.session.state import Session
from minutebook.store.log import Log
from minutebook.wire.models import Action, SessionRow, UsageTotals


def row_of(log: Log, session: Session) -> SessionRow:
    contents = log.contents(text.described_by(session))
    origin, names = session.origin, text.names(session, contents)
    plan = contents.get((session.id, session.plan_version or 0))

    def spelled(fact: str | None) -> str | None:
        return fact and names.get(fact, fact)

    return SessionRow(
        id=session.id,
        kind=origin.kind,
        title=text.title(session, contents),
        title_source=session.title_source,
        state=session.state,
        version=session.version,
        parent_id=origin.parent_id,
        relation=origin.relation,
        forked_at_version=origin.fork.version if origin.fork else None,
        spawn_call_id=spelled(origin.spawn_call_id),
        successor_id=session.successor_id,
        project=spelled(origin.project),
        runtime=origin.runtime,
        harness=origin.harness,
        harness_session_id=text.details(session, 1, contents).harness_session_id,
        provider=session.provider,
        model=spelled(session.model),
        reasoning_effort=session.reasoning_effort,
        run_id=session.run_id,
        stop_reason=session.stop_reason,
        message_count=session.message_count,
        tool_call_count=session.tool_call_count,
        tool_result_count=session.tool_result_count,
        open_call_ids=list(session.open_calls),
        usage=_totals(session.usage),
        created_at=session.created_at,
        updated_at=session.updated_at,
        archived=session.archived,
        labels=text.details(session, session.labels_version, contents).labels or {},
        meta=text.details(session, session.meta_version, contents).meta or "",
        first_preview=text.preview(session, session.first_spoken, contents),
        last_preview=text.preview(session, session.last_spoken, contents),
        plan=plan.steps if isinstance(plan, PlanContent) else [],
        actions=[
            Action(name=name, allowed=reason is None, reason=reason)
            for name, reason in actions(session).items()
        ],
    )


def _totals(usage: Usage) -> UsageTotals:
    reported = usage.model_dump(exclude_none=True)
    return UsageTotals(**reported, unreported=[n for n in Usage.model_fields if n not in reported])
