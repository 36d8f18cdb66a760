"""Lists a session's scores from the log, so that a new score is listed at once."""

from collections.abc import Iterator, Sequence

from minutebook.api.scores import ListScores, Score, ScorePage
from minutebook.domain.scores import rules
from minutebook.domain.scores.events import ScoreAdded
from minutebook.domain.scores.values import kind_of
from minutebook.domain.session.events import TextContent
from minutebook.projections.query_support.page_tokens import (
    page_token,
    parse_page_token,
    within_a_page,
)
from minutebook.store.log.event_log import Log


def page(log: Log, session_id: str, query: ListScores) -> ScorePage:
    [after] = parse_page_token(query, query.page_token, 1) if query.page_token else [0]
    in_force = (rules.version_in(it) for it, _ in log.claims.in_scope(rules.scores_of(session_id)))
    versions = sorted(version for version in in_force if version > after)
    scores = within_a_page(rows(log, session_id, versions[: query.page_size]))
    more = page_token(query, scores[-1].version) if len(versions) > len(scores) else ""
    return ScorePage(scores=scores, next_page_token=more)


def rows(log: Log, session_id: str, versions: Sequence[int]) -> Iterator[Score]:
    for event in log.fetch((session_id, version) for version in versions).values():
        facts, opened = event.facts_as(ScoreAdded), log.open(event)
        content = opened if isinstance(opened, TextContent) else TextContent()
        names, value = content.names or {}, facts.value
        yield Score(
            session_id=session_id,
            name=names.get(facts.name, facts.name),
            value=names.get(value, value) if isinstance(value, str) else value,
            kind=kind_of(value),
            at_version=facts.at_version,
            note=content.text,
            author=event.actor,
            model_labelled=facts.model_labelled,
            created_at=event.recorded_at,
            version=event.version,
        )
