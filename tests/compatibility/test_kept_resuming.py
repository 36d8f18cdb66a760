"""Sessions that an earlier release imported can be resumed, and their files return as forks."""

from minutebook import Client
from tests.importers.desk import Desk
from tests.resuming.files import HARNESSES, history, shown


def test_a_kept_session_is_resumed_in_its_own_agent(kept, tmp_path):
    with Client() as book:
        rows = [it for it in book.sessions(kinds=["main"]) if it.harness in HARNESSES]
        rows = [it for it in rows if it.message_count]
        assert {it.harness for it in rows} == {*HARNESSES}

        for row in rows:
            resumed = book.resume_session(row.id)
            [report] = Desk(book, tmp_path).run(resumed.path)

            assert history(resumed) == shown(book.transcript(row.id, view="context"))
            assert book.get_session(report.session_id).parent_id == row.id
