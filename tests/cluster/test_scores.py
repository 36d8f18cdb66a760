"""Scores reach the topic, and through it the inventory's filter and report."""

from tests.cluster.test_relay import published
from tests.projections.entries import session_with, user
from tests.scores.conftest import matching, summaries


def test_scores_go_through_kafka_and_die_with_their_session(cluster, kafka, topic):
    _, _, gateway = map(cluster.start, ["relay", "projector", "gateway"])
    book = cluster.client(gateway)
    kept, erased = (session_with(book, user("Hello")) for _ in range(2))
    for name, value in (("quality", 1), ("quality", 0.5), ("safe", False), ("tone", "good")):
        book.add_score(kept, name, value)
    book.withdraw_score(kept, "tone")
    book.add_score(erased, "tone", "marmot", note="a marmot")

    assert matching(book, "quality=0.5", "safe=false") == {kept}
    assert matching(book, "tone") == matching(book, "tone=marmot") == {erased}
    book.erase_session(erased)
    assert [(it["name"], it["mean"]) for it in summaries(book)] == [("quality", 0.5), ("safe", 0)]
    records = [it for some in published(kafka, topic).values() for _, it in some]
    assert "marmot" not in str(records)
    assert "session.score_withdrawn" in str(records)
