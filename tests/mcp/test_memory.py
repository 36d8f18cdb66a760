import json

from minutebook.mcp.cursors import Paged
from minutebook.mcp.paging import by_rank
from tests.mcp.conftest import column, learn
from tests.projections.entries import session_with, user

WIDE = "\x01"


def test_staging_cites_its_evidence_and_leaves_memory_as_it_was(book, agent):
    source = session_with(book, user("Tag, then push"), user("Thanks"))
    skill = {"kind": "skill", "key": "release", "value": "Tag first", "project": "shop"}

    staged = agent("stage_proposal", **skill, evidence=[f"{source}@2", source])

    assert staged.items() >= (skill | {"state": "staged"}).items()
    cited = agent("get_proposal", proposal_id=staged["id"])["evidence"]
    assert [it["quote"] for it in cited] == ["Tag, then push", "Thanks"]
    assert list(book.memory()) == []


def test_a_proposal_needs_evidence_that_exists(book, agent):
    source = session_with(book, user("Hello"))
    for evidence, said in (
        ([], "invalid_argument: evidence"),
        ([f"{source}@last"], "invalid_argument: evidence"),
        ([f"{source}@0"], "version_not_found"),
        (["gone"], "session_not_found"),
    ):
        assert agent.refused("stage_proposal", key="k", value="v", evidence=evidence).startswith(
            said
        )


def test_a_search_needs_every_word_and_shows_the_match(book, agent):
    learn(book, "release", f"{'Wait. ' * 500}Then TAG it (v2).", kind="skill")
    learn(book, "tag", "Names are lower case", project="shop")

    def found(text, **within):
        return agent("search_memory", text=text, **within)["memory"]

    [hit] = found("release tag (v2")
    assert hit["value"].endswith("Then TAG it (v2).")
    assert [it["key"] for it in found("tag")] == ["tag", "release"]
    assert found("tag", kind="skill") == found("tag", project="") == found("tag")[1:]


def test_history_has_what_is_no_longer_in_force(book, agent):
    learn(book, "day", "Friday")
    learn(book, "day", "Monday")
    book.archive_memory("day", expected_revision=2, reason="No fixed day")

    rows = agent("memory_history", key="day")["revisions"]

    assert [row.get("value") or row["reason"] for row in rows] == [
        "No fixed day",
        "Monday",
        "Friday",
    ]
    assert agent("get_memory", key="day", revision=1)["value"] == "Friday"
    assert agent.refused("get_memory", key="day").startswith("memory_not_found")


def test_changes_between_pages_neither_repeat_nor_lose_a_row(book, agent):
    keys = [learn(book, f"k{n}", WIDE * 400).key for n in range(16)][::-1]
    memory, proposals = agent("list_memory"), agent("list_proposals")

    learn(book, "newer", "v")
    for row in memory["memory"][-2:]:
        book.archive_memory(row["key"], expected_revision=1, reason="Stale")

    for tool, rows, first in (
        ("list_memory", "memory", memory),
        ("list_proposals", "proposals", proposals),
    ):
        assert first["next_cursor"]
        assert column([first, agent(tool, cursor=first["next_cursor"])], rows, "key") == keys


def test_rows_of_one_instant_may_be_parted_by_a_page():
    def page(cursor):
        row = {"text": "x" * 10_000}
        return by_rank("rows", Paged(cursor=cursor), "abc", lambda _: 7, lambda n: row | {"id": n})

    first = page(None)
    assert column([first, page(first["next_cursor"])], "rows", "id") == ["a", "b", "c"]


def test_a_value_too_large_for_one_answer_comes_in_pieces(book, agent):
    proposal = learn(book, "wide", value := WIDE * 16_000)
    assert json.loads(agent.text("get_memory", key="wide"))["value"] == value
    shown = json.loads(agent.text("get_proposal", proposal_id=proposal.id))
    assert shown["operations"][0]["value"] == value
