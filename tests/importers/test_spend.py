"""What an agent's transcript costs, where its figures cannot be taken as they stand."""

import json

import pytest

from minutebook import Client
from tests.importers import agents
from tests.importers.agents import Turn
from tests.importers.records import assistant, user
from tests.importers.test_other_agents import vscode_rounds

pytestmark = pytest.mark.sqlite_only
OPUS = "claude-opus-4-8"  # $5 and $25 a million, and twice that in fast mode.


def answer(uuid, parent, response, model=OPUS, tokens=1000, **usage):
    line = assistant(uuid, parent, "Done", response=response, tokens=tokens, model=model)
    line["message"]["usage"] |= usage
    return line


def spend_by_model(book):
    return {it.model: it.spend_usd or it.unpriced_tokens for it in book.usage(by=["model"])}


def test_fast_mode_has_its_own_price_or_none(desk, monkeypatch):
    report = desk.load(
        user("u", None, "Go"),
        answer("a", "u", "msg_1", speed="standard"),
        answer("b", "a", "msg_2", tokens=1),
        answer("c", "b", "msg_2", speed="fast"),
        answer("d", "c", "msg_3", speed="fast"),
        answer("e", "d", "msg_4", "claude-haiku-4-5", speed="fast"),
    )

    unpriced = {"claude-haiku-4-5[fast]": 1010}
    assert spend_by_model(desk.book) == {OPUS: 0.02505, f"{OPUS}[fast]": 0.1002} | unpriced
    assert (desk.row(report).spend_usd, desk.row(report).model) == (0.12525, "claude-haiku-4-5")

    desk.book.close()
    contracts = [{"model": "claude-*", "discount_percent": 50}, {"model": OPUS, "output_mtok": 1}]
    monkeypatch.setenv("MINUTEBOOK_PRICES", json.dumps(contracts))
    with Client() as book:
        assert spend_by_model(book) == {OPUS: 0.00105, f"{OPUS}[fast]": 0.0501} | unpriced


@pytest.mark.parametrize(
    ("provider", "model", "cost", "expected"),
    [
        ("github-copilot", "claude-sonnet-4.5", 0, (0.01512, 0)),
        ("our-gateway", "house", 0, (None, 1040)),
        ("anthropic", "claude-sonnet-4-5", 2, (2, 0)),
        ("opencode", "big-pickle", 0, (0, 0)),
    ],
)
def test_opencodes_zero_is_a_cost_only_for_a_free_model(desk, provider, model, cost, expected):
    export = agents.opencode_export("one", [Turn("Test", "Testing", "", None, 1000)])
    export["messages"][1]["info"] |= {"providerID": provider, "modelID": model, "cost": cost}

    row = desk.row(desk.load(json.dumps(export).encode()))

    assert (row.spend_usd, row.unpriced_tokens) == expected


@pytest.mark.parametrize("is_followed", [False, True])
def test_vs_codes_totals_are_a_sum_that_replaces_the_inputs_before_it(desk, is_followed):
    totals = [{"model": "claude-sonnet-4.5", "inputTokens": 450_000, "outputTokens": 1000}]
    patches = [("modelId", "copilot/claude-sonnet-4.5")]
    patches += [
        *(("promptTokens", it) for it in (140_000, 150_000, 160_000)),
        ("modelTotals", totals),
    ]

    for count in range(1 if is_followed else len(patches), len(patches) + 1):
        desk.load(vscode_rounds(*patches[:count]), name="chat.jsonl")

    total = desk.book.usage_page().total
    assert (total.input_tokens, total.spend_usd) == (450_000, 1.365)
