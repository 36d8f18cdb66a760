"""What an agent's transcript costs, where its figures cannot be taken as they stand."""

import json

import pytest

from minutebook import Client
from minutebook.formats import base
from tests.importers import agents
from tests.importers import records as r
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


@pytest.mark.parametrize(
    ("provider", "model", "expected"),
    [
        ("our-gateway", "house", (None, 15)),
        ("github-copilot", "claude-sonnet-4-5", (0.000105, 0)),
        ("ollama", "qwen", (0, 0)),
    ],
)
def test_pis_zero_is_a_cost_only_for_a_free_model(desk, provider, model, expected):
    usage = {"input": 10, "output": 5, "cost": {"total": 0}}
    answer = r.pi_said("assistant", "Done", provider=provider, model=model, usage=usage)

    row = desk.row(desk.load(r.pi_header(), r.pi_said("user", "Go"), answer))

    assert (row.spend_usd, row.unpriced_tokens) == expected


def test_a_reparse_withdraws_a_zero_that_an_earlier_import_took_for_a_cost(desk, monkeypatch):
    usage = {"input": 10, "output": 5, "cost": {"total": 0}}
    answer = r.pi_said("assistant", "Done", model="claude-sonnet-4-5", usage=usage)
    with monkeypatch.context() as earlier:
        earlier.setattr(base, "without_unknown_cost", lambda amounts, _: amounts)
        report = desk.load(r.pi_header(), r.pi_said("user", "Go"), answer)
    assert desk.row(report).spend_usd == 0

    desk.book.reparse_session(report.session_id)

    assert desk.row(report).spend_usd == desk.book.usage_page().total.spend_usd == 0.000105


@pytest.mark.parametrize("is_followed", [False, True])
def test_codexs_fast_mode_has_its_own_price_from_the_next_turn_on(desk, is_followed):
    def tier(name):
        return r.event("thread_settings_applied", thread_settings={"service_tier": name})

    def turn(number, *meanwhile):
        yield from (r.event("task_started"), r.codex("turn_context", model="gpt-5"))
        yield from (r.said("user", f"Go {number}"), *meanwhile, r.said("assistant", "Done"))
        yield r.token_count(total=(0, 0, 1000 * number), last=(0, 0, 1000))
        yield r.event("task_complete")

    lines = [r.codex("session_meta", id=r.SESSION, model_provider="openai")]
    lines += [*turn(1, tier("priority")), *turn(2), tier("default"), *turn(3)]
    lines = [it | {"timestamp": "2026-11-02T09:00:00Z"} for it in lines]  # Its price is listed.
    for count in range(2 if is_followed else len(lines), len(lines) + 1):
        report = desk.load(*lines[:count])

    assert spend_by_model(desk.book) == {"gpt-5": 0.02, "gpt-5[fast]": 0.02}
    assert desk.row(report).model == "gpt-5"
