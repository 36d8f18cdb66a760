"""A reparse maps stored documents again."""

from contextlib import contextmanager

import pytest

from minutebook.formats.gemini_cli import GeminiCli
from tests.counting.first_release import reparse_all
from tests.counting.test_counted_once import hits, totals
from tests.importers import agents
from tests.importers.agents import Turn
from tests.importers.trajectories import answer, pretty, prompt, trajectory, with_subagent

TURNS = [Turn("Count", "Twelve otters", "wc", "12", tokens=7), Turn("More", "Three", tokens=5)]
SAID = ["Count", "Twelve otters", "12", "More", "Three"]
RIGHT = {"input_tokens": 80, "cache_read_tokens": 120, "output_tokens": 12, "tool_calls": 1}


@contextmanager
def worse_importer(spoil):
    """`spoil` gives the entries that stand in for each right one."""
    read = GeminiCli.read

    def badly(*given):
        found = read(*given)
        entries = [it._replace(entry=bad) for it in found.entries for bad in spoil(it.entry)]
        return found._replace(entries=entries)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GeminiCli, "read", staticmethod(badly))
        yield


def usage_with(**fields):
    return lambda it: [it | fields if it["type"] == "usage" else it]


FAULTS = {
    "misses a message": lambda it: [] if it.get("role") == "tool" else [it],
    "garbles a text": lambda it: [it | {"parts": []} if it.get("role") == "user" else it],
    "miscounts": usage_with(usage={"output_tokens": 900}),
    "has a wrong model": usage_with(model="wrong"),
    "has wrong ids": usage_with(response_id="wrong"),
}


def load(desk, turns=TURNS):
    return desk.load(agents.gemini_document("one", turns), name="session.json")


@pytest.mark.parametrize(
    "fault",
    [pytest.param(it, marks=[pytest.mark.sqlite_only] * (it != "miscounts")) for it in FAULTS],
)
def test_a_document_is_corrected_without_its_file(desk, fault, monkeypatch):
    read = GeminiCli.read

    def with_model(*given):
        found = read(*given)
        named = usage_with(model="flash")
        return found._replace(
            entries=[it._replace(entry=named(it.entry)[0]) for it in found.entries]
        )

    monkeypatch.setattr(GeminiCli, "read", staticmethod(with_model))
    with worse_importer(FAULTS[fault]):
        report = load(desk)
    book, original = desk.book, report.path.read_bytes()
    report.path.unlink()
    version = desk.row(report).version
    assert book.reparse_session(report.session_id, dry_run=True).status == "corrected"
    assert desk.row(report).version == version

    assert book.reparse_session(report.session_id).status == "corrected"

    assert desk.texts(report) == desk.texts(report, "branch") == SAID
    assert totals(book) == RIGHT
    assert totals(book, model="flash")["output_tokens"] == 12
    assert hits(book, "Count") == [report.session_id]
    assert desk.original(report) == original
    assert book.reparse_session(report.session_id).status == "unchanged"
    load(desk, [*TURNS, Turn("Thanks")])
    assert desk.texts(report, "branch") == [*SAID, "Thanks"]


def test_what_a_file_has_dropped_since_and_what_was_added_live_stay(desk):
    load(desk)
    report = load(desk, TURNS[:1])
    desk.book.append(report.session_id, {"role": "user", "text": "A note"})

    assert desk.book.reparse_session(report.session_id).status == "unchanged"
    assert totals(desk.book) == RIGHT


@pytest.mark.sqlite_only
def test_what_todays_importer_stored_from_documents_needs_no_correction(desk):
    for kind in agents.KINDS:
        desk.run(agents.write(kind, desk.folder / kind, kind, TURNS))
    for last in ("Baked", "Burnt"):  # The second trial is set apart from the first.
        trial = trajectory(prompt("Bake"), answer("Mixing"), answer(last))
        desk.load(pretty(trial), name=f"{last}/trajectory.json")
    desk.load(pretty(with_subagent()), name="parent/trajectory.json")
    before = desk.book.read_log().head

    assert {(it.status, it.reason) for it in reparse_all(desk.book)} == {("unchanged", "")}
    assert desk.book.read_log().head == before
