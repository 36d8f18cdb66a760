import subprocess
import sys
from dataclasses import replace
from itertools import count

import pytest

from minutebook import Client, MinutebookError
from minutebook.host.store import PROJECTIONS
from minutebook.plugins import CustomProjection, Query, Table
from minutebook.projections.for_plugins.applier import ends
from minutebook.testing import projections as rules
from minutebook.testing.projections import check_projection
from tests.plugins.conftest import EXAMPLE, notes


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue("database_url") if request.param == "postgres" else ""


@pytest.mark.parametrize("projection", PROJECTIONS, ids=lambda projection: projection.name)
def test_the_built_in_projections_conform(projection, url):
    leak = {"role": "user", "text": "hf_" + "aB3" * 11}
    check_projection(projection, database_url=url, entries=[leak])


def test_the_example_conforms(example, url):
    check_projection(example, database_url=url, entries=[{"role": "user", "text": "http://a.b"}])


def test_the_page_shows_the_example_as_it_is():
    _, code = (EXAMPLE / "minutebook_links" / "__init__.py").read_text().split("\n\n", 1)

    assert code in (EXAMPLE.parents[1] / "docs/developers/plugins.md").read_text()


def altered(project=None, events=lambda events: events):
    """`notes`, with more than a plugin's handlers could do."""
    sound = notes().projection()

    def broken(tx, given, log):
        sound.project(tx, events(given), log)
        if project:
            project(tx, given)

    return replace(sound, project=broken)


def counts_its_calls():
    numbers = count()
    return notes(written=lambda _: str(next(numbers)))


def marks_its_batches():
    sql = "UPDATE notes SET text = 'last' WHERE session_id = ? AND version = ?"
    return altered(lambda tx, events: tx.execute(sql, events[-1][:2]))


def writes_to_other_streams():
    sound = notes().projection()

    def project(tx, events, log):
        for event in events:
            sound.project(tx, [event], log)
            tx.execute("UPDATE notes SET text = ?", [event.stream_id])

    return replace(sound, project=project)


def writes_for_a_forks_parent():
    def project(tx, events):
        for event in events:
            if parent := vars(event.facts).get("fork") and event.facts.parent_id:
                tx.execute("INSERT INTO notes VALUES (?, '', '', 0, 'forked')", [parent])

    return altered(project)


def handling(type_, handler):
    projection = CustomProjection("broken", tables=[Table("t", {"n": int}, key=["n"])])
    projection.on(type_)(handler)
    return projection


def needs_content():
    return handling("session.message_appended", lambda rows, _, it: rows.put("t", n=len(it.parts)))


def keeps_a_redacted_length():
    sound = handling(
        "session.message_appended",
        lambda rows, event, it: it and rows.put("t", n=1000 * event.version + len(it.parts)),
    ).projection()

    def project(tx, events, log):
        sound.project(tx, [it for it in events if it.type != "session.content_redacted"], log)

    return replace(sound, project=project)


def caches_words():
    projection, seen = notes(), {}

    @projection.on("session.message_appended")
    def remember(rows, event, content):
        rows.put("notes", version=event.version, text=seen.setdefault(event.position, str(content)))

    return projection


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (counts_its_calls(), rules.REBUILDS),
        (marks_its_batches(), rules.BATCHES),
        (writes_to_other_streams(), rules.OWN_ROWS),
        (writes_for_a_forks_parent(), rules.OWN_ROWS),
        (caches_words(), rules.REDACTS),
        (keeps_a_redacted_length(), rules.REDACTS),
        (altered(events=lambda events: [it for it in events if not ends(it.facts)]), rules.ERASES),
        (needs_content(), rules.HANDLES),
        (handling("session.closed", print), rules.WRITES),
        (notes(queries=[Query("q", "SELECT x FROM notes", columns={"x": int})]), rules.ANSWERS),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_broken_projection_is_told_which_rule_it_breaks(broken, rule):
    with pytest.raises(AssertionError, match=f"breaks the rule that {rule}"):
        check_projection(broken)


def test_it_never_writes_to_a_store_that_is_in_use(on_postgres, database_url):
    with Client() as book:
        book.create_session()

        check_projection(notes())
        with pytest.raises(MinutebookError, match="give an empty database"):
            check_projection(notes(), database_url=database_url)

        assert book.list_sessions().total == 1


def test_it_needs_no_pytest():
    script = "import sys, minutebook.testing.projections; assert 'pytest' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
