from tests.access.conftest import gateway, new_tenant, operator, tenant  # noqa: F401


def shown(book, session_id):
    return [(it.name, it.value) for it in book.scores(session_id)]


def matching(book, *scores, **query):
    return {row.id for row in book.sessions(scores=scores, **query)}


def summaries(book, **query):
    return [row.model_dump(exclude_defaults=True) for row in book.score_report(**query)]
