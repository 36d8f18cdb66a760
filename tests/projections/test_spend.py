"""Spend: reported costs, list prices and contract prices."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random
from zoneinfo import ZoneInfo

import genai_prices
import pytest
from genai_prices.data import providers
from genai_prices.types import TieredPrices

from minutebook import Client, MinutebookError
from minutebook.domain import errors
from minutebook.domain.counting.attribution import quarter_of
from minutebook.domain.messages import Usage
from minutebook.domain.spend.rates import SIZES, UNITS_PER_USD, size_of
from minutebook.host.settings import Settings
from minutebook.projections.usage import amounts, list_prices, prices
from minutebook.projections.usage.session_spend import SessionSpend
from minutebook.projections.usage.totals import charge
from tests.api.calls import refused
from tests.projections.entries import call, session_with
from tests.projections.spending import on, report

SONNET = "claude-sonnet-4-5-20250929"  # $3 and $15 a million; twice and 1.5 times that if long.
MARCH = datetime(2026, 3, 1, 12, tzinfo=UTC)


def at(time, entry):
    return entry | {"occurred_at": time}


def sonnet(response_id="", **usage):
    return on(1, report(response_id, SONNET, **usage))


def spend_of(book, session):
    """The session's spend, which its row, its place in a list and the report must agree on."""
    row = book.get_session(session)
    [reported] = (it for it in book.usage(by=["session"]) if it.session == session)
    [listed] = (it for it in book.sessions() if it.id == session)
    [both] = {(it.spend_usd, it.unpriced_tokens) for it in (row, listed, reported)}
    return both[0]


def library_price(model, usage, time, provider=None):
    cached = usage.get("cache_read_tokens", 0) + usage.get("cache_write_tokens", 0)
    theirs = usage | {"input_tokens": usage["input_tokens"] + cached}
    theirs["output_reasoning_tokens"] = theirs.pop("reasoning_tokens", 0)
    if isinstance(model, str):
        found = genai_prices.calc_price(
            genai_prices.Usage(**theirs), model, provider_id=provider, genai_request_timestamp=time
        )
        return found.total_price
    return model.get_prices(time).calc_price(genai_prices.Usage(**theirs))["total_price"]


@pytest.fixture
def with_prices(book, monkeypatch):
    """Opens the same store again, with other prices."""
    opened = [book]

    def reopened(*entries):
        opened.pop().close()
        monkeypatch.setenv("MINUTEBOOK_PRICES", json.dumps(entries))
        opened.append(Client(latest=True))
        return opened[0]

    yield reopened
    opened.pop().close()


def test_both_cache_lifetimes_are_priced_and_the_saving_is_net(book):
    cached = {"cache_read_tokens": 100_000, "cache_write_tokens": 30_000}
    usage = sonnet(input_tokens=1000, output_tokens=2000, cache_write_1h_tokens=10_000, **cached)

    assert spend_of(book, session_with(book, usage)) == 0.198  # .003 + .03 + .03 + .075 + .06
    [total] = book.usage()
    assert (total.cost_usd, total.cache_saved_usd) == (None, 0.225)  # .27 - .015 - .03


def test_each_request_has_its_own_tier_and_a_correction_can_change_it(book):
    session = session_with(book, sonnet("a", input_tokens=200_000), sonnet(input_tokens=100_000))
    assert spend_of(book, session) == 0.9

    book.append(session, on(9, report("a", cache_read_tokens=1, output_tokens=1000)))
    assert spend_of(book, session) == 1.5225006  # 1.2 + .0000006 + .0225 + .3
    assert book.get_session(session, at_version=3).spend_usd == 0.9


def test_a_reported_cost_pays_only_for_its_own_response(book):
    own, free = sonnet(input_tokens=1000, cost_usd=5), sonnet(input_tokens=1000, cost_usd=0)
    session = session_with(book, sonnet("a", input_tokens=1000), own, free, sonnet(cost_usd=1))
    assert spend_of(book, session) == 6.003

    book.append(session, report("a", cost_usd=0.5))
    assert (spend_of(book, session), book.usage_page().total.cost_usd) == (6.5, 6.5)


def test_a_total_says_what_it_lacks(book):
    unknown = report(model="Our model", input_tokens=70, output_tokens=5, reasoning_tokens=5)
    session = session_with(book, report(input_tokens=9), unknown)
    assert spend_of(book, session) is None

    book.append(session, [report(model="paid", input_tokens=3, cost_usd=2), sonnet(input_tokens=1)])
    [total] = book.usage()
    assert (total.spend_usd, total.unpriced_tokens) == (2.000003, 84)
    assert total.unpriced_models == ["Our model", "(unknown)"]


def test_an_acp_turn_has_no_tier_and_a_running_total_pays_for_earlier_turns(book):
    session = book.create_session(runtime="acp").id
    other = on(1, report(model="gpt-5-codex", input_tokens=1_000_000))
    book.append(session, [other, sonnet(input_tokens=1_000_000)])
    assert spend_of(book, session) == 4.25

    book.append(session, [sonnet(input_tokens=5, cost_usd=2), sonnet(input_tokens=1000)])
    assert spend_of(book, session) == 3.253


def test_a_sum_has_no_tier_and_a_sessions_total_pays_for_all_earlier_usage(book):
    summed = sonnet("a", input_tokens=1_000_000) | {"covers": "requests"}
    session = session_with(book, summed, report("b", "house", input_tokens=5))
    book.append(session, report("a", input_tokens=2_000_000))
    assert spend_of(book, session) == 6

    book.append(session, report("total", cost_usd=4) | {"covers": "session"})
    book.append(session, [report("b", input_tokens=6), sonnet(input_tokens=1000)])
    assert (spend_of(book, session), book.get_session(session).unpriced_tokens) == (4.003, 0)

    book.append(session, report("total", cost_usd=5))
    assert spend_of(book, session) == 5


def test_a_copy_has_its_spend_in_its_own_row_and_not_in_the_total(book):
    response = sonnet("msg_01Xk4TbW9zLqP7RcVn2YhJdE", input_tokens=1000)
    book.erase_session(session_with(book, response))
    copy = session_with(book, response)

    assert book.get_session(copy).spend_usd == book.usage_page().total.spend_usd == 0.003


def test_a_copy_that_adds_only_the_cost_is_not_spent_twice(book):
    id_ = "msg_01Xk4TbW9zLqP7RcVn2YhJdE"
    session_with(book, sonnet(id_, input_tokens=1000))
    copy = session_with(book, sonnet(id_, input_tokens=1000, cost_usd=0.003))
    book.append(copy, sonnet(id_, output_tokens=1000, cost_usd=0.018))

    [total] = book.usage()
    assert (total.spend_usd, total.cost_usd) == (0.018, 0.018)


@pytest.mark.sqlite_only
def test_a_row_has_its_spend_while_the_read_model_stands_still(book, monkeypatch):
    session = session_with(book, sonnet("a", input_tokens=1000))
    assert spend_of(book, session) == 0.003
    book.close()
    monkeypatch.setenv("MINUTEBOOK_WRITE_ONLY", "1")

    with Client() as writer:
        writer.append(session, [report("a", input_tokens=2000), sonnet(output_tokens=1000)])
        assert writer.get_session(session).spend_usd == 0.021
        assert writer.update_session(session, title="Priced").spend_usd == 0.021


@pytest.mark.sqlite_only
def test_rows_have_their_spend_and_wait_only_once_for_a_read_model_that_is_away(book, monkeypatch):
    tries = []

    def fail(*arguments):
        tries.append(arguments)
        raise errors.Unavailable

    monkeypatch.setattr(SessionSpend, "_read", fail)
    for count in (1, 2):
        session = session_with(book, sonnet(input_tokens=count * 1000))
        assert spend_of(book, session) == count * 0.003
    assert len(tries) == 1


def test_a_contract_applies_at_once_to_the_days_and_sizes_that_it_names(book, with_prices):
    days = [on(day, report(model=SONNET, input_tokens=100_000)) for day in (1, 2, 3)]
    session = session_with(book, *days, on(4, report(model=SONNET, input_tokens=300_000)))
    session_with(book, on(5, report(model="house", input_tokens=10**6, cache_read_tokens=10**6)))
    session_with(book, on(6, report(model="fast", output_tokens=1000)))
    first = book.usage_page(by=["day"], page_size=1)

    book = with_prices(
        {"model": "claude-sonnet-4-5", "input_mtok": 2, "since": "2026-03-02"},
        {"model": "claude-sonnet-4-5", "input_mtok": 1, "since": "2026-03-03"},
        {"model": "claude-sonnet-4-5", "input_mtok": 4, "since": "2026-03-03"}
        | {"above_tokens": 200_000},
        {"model": "claude-*", "discount_percent": 10},
        {"model": "house", "input_mtok": 0.1, "output_mtok": 0.2},
        {"model": "fast", "same_as": SONNET},
        {"model": SONNET, "input_mtok": 99, "tenant": "another"},
        {"model": SONNET, "input_mtok": 99, "provider": "aws"},
    )

    assert [it.spend_usd for it in book.usage(by=["day"])] == [0.27, 0.2, 0.1, 1.2, 0.2, 0.015]
    assert (spend_of(book, session), book.usage_page().total.spend_usd) == (1.77, 1.985)
    assert book.usage_page().prices.startswith(f"{first.prices} with contract ")
    with refused("cursor_expired"):
        book.usage_page(by=["day"], page_token=first.next_page_token)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"model": "m"}, "give a rate"),
        ({"model": "m", "input_mtok": -1}, "input_mtok"),
        ({"model": "m", "input": 1}, "no such field"),
        ({"model": "m", "input_mtok": 1, "above_tokens": 7}, "must be one of"),
        ({"model": "m", "input_mtok": 1, "since": "2026-03-02", "until": "2026-03-01"}, "later"),
    ],
)
def test_a_bad_contract_is_refused_with_its_cause(entry, cause):
    with pytest.raises(MinutebookError, match=cause):
        Settings.load(prices=[entry])


@pytest.mark.parametrize(
    ("provider", "model", "input_mtok"),
    [
        ("", "claude-sonnet-4-5[1m]", 3),
        ("anthropic", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3),
        ("", "global.anthropic.claude-sonnet-4-5-20250929-v1:0", 3),
        ("", f"arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.{SONNET}-v1:0", 3.3),
        ("", f"bedrock/anthropic.{SONNET}-v1:0", 3.3),
        ("amazon-bedrock", SONNET, 3.3),
        ("", "claude-sonnet-4-5@20250929", 3),
        ("", "openrouter/anthropic/claude-sonnet-4.5", 3),
        ("our-gateway", "anthropic/Claude-Sonnet-4.5", 3),
        ("openai", SONNET, 3),
        ("", "models/gemini-2.5-pro", 1.25),
        ("azure", "gpt-5.4", 2.5),
        ("", "sonnet", None),
    ],
)
def test_a_model_is_found_under_any_providers_name_for_it(provider, model, input_mtok):
    rates = prices.Prices().of_model("t", provider, model).rates(quarter_of(MARCH), 0)
    assert (rates and rates.input * 10**6 / UNITS_PER_USD) == input_mtok


def test_every_listed_model_costs_what_the_library_says():
    random = Random(0)
    for model in (model for provider in providers for model in provider.models):
        time = datetime(2025, 6, 1, tzinfo=UTC) + timedelta(minutes=random.randrange(900_000))
        listed = vars(model.get_prices(time)).values()
        starts = [tier.start for it in listed if isinstance(it, TieredPrices) for tier in it.tiers]
        usage = {"cache_read_tokens": 700, "cache_write_tokens": 300, "cache_write_1h_tokens": 90}
        usage |= {"output_tokens": 50, "reasoning_tokens": 20}
        usage["input_tokens"] = random.choice(starts or [5000]) - random.choice([999, 1000])
        amounts.add_usage(sums := amounts.zeros(), Usage(**usage), 1)
        own = prices.ModelPrices(list_prices.ListedModel("", model), [])

        ours = charge(sums, own.rates(quarter_of(time), size_of(Usage(**usage))), has_cost=False)

        assert {*starts} <= {*SIZES}
        assert Decimal(ours.spend) / UNITS_PER_USD == library_price(model, usage, time), model.id


def test_monthly_totals_agree_with_pricing_each_request(book):
    """Opus changed its price on 13 March, and DeepSeek's depends on the time of day."""
    random, requests = Random(1), []
    me = book.identity().principal.id
    moves = [datetime(2026, 2, 1, tzinfo=UTC), datetime(2026, 4, 30, 23, 50, 30, tzinfo=UTC)]
    book.add_to_group(group="old", owner=me, since=moves[0], until=moves[1])
    book.add_to_group(group="new", owner=me, since=moves[1])
    borders = [datetime(2026, month, 1, tzinfo=UTC) for month in range(2, 7)]
    borders += [datetime(2026, 3, 13, tzinfo=UTC), moves[1]]
    for project in ("shop", "bank"):
        entries = [on(2, call("a"))]
        for _ in range(150):
            offset = timedelta(seconds=random.uniform(-1, 1) * random.choice([600, 60_000]))
            time = random.choice(borders) + offset
            model = random.choice([SONNET, "claude-opus-4-6", "deepseek-chat"])
            usage = {"input_tokens": random.randrange(300_000), "output_tokens": 9}
            entries.append(at(time, report(model=model, **usage)))
            group = "new" if time >= moves[1] else "old" if time >= moves[0] else None
            about = {"project": project, "model": model, "group": group}
            requests.append((time, about, library_price(model, usage, time)))
        session_with(book, *entries, project=project)

    for zone in ("UTC", "Asia/Kathmandu", "America/Los_Angeles"):
        for by in ([], ["month"], ["group", "month"], ["model", "project"], ["week", "group"]):
            for since, until in ((date.min, date.max), (date(2026, 2, 1), date(2026, 5, 1))):
                expected = {}
                for time, about, price in requests:
                    if since <= (day := time.astimezone(ZoneInfo(zone)).date()) < until:
                        names = about | {"month": f"{day:%Y-%m}", "week": f"{day:%G-W%V}"}
                        key = tuple(names[name] for name in by)
                        expected[key] = expected.get(key, 0) + price
                rows = book.usage(by=by, timezone=zone, since=since, until=until)
                found = {tuple(getattr(it, name) for name in by): it.spend_usd for it in rows}
                found = {key: spend for key, spend in found.items() if spend is not None}
                assert found == {key: float(it) for key, it in expected.items()}, (zone, by, since)


def test_a_persons_months_agree_with_and_without_their_projects(book):
    session_with(book, on(1, report(cost_usd=1)), project="till", harness="pi")
    session_with(book, on(2, report(cost_usd=2)), project="bank")

    def spend(*by, **filters):
        return [it.spend_usd for it in book.usage(by=by, month="2026-03", **filters)]

    assert spend("person") == spend("person", owner="*") == spend("model", owner="*") == [3]
    assert spend("person", "project") == spend("project", owner="*") == [2, 1]
    assert spend("person", project="till") == spend("person", harness="pi") == [1]


def test_a_move_splits_spend_at_its_instant_and_two_groups_count_once_in_the_total(book):
    me = book.identity().principal.id
    session = session_with(book, report(cost_usd=1))
    book.add_to_group(group="a", owner=me)
    book.append(session, report(cost_usd=2))
    book.add_to_group(group="b", owner=me)
    book.append(session, report(cost_usd=4))

    page = book.usage_page(by=["group"])
    assert [(it.group, it.spend_usd) for it in page.rows] == [(None, 1), ("a", 6), ("b", 4)]
    assert page.total.spend_usd == 7
    assert [it.spend_usd for it in book.usage(group="a", by=["session"])] == [6]


def test_labels_group_spend_until_their_session_is_gone(book):
    def by_ticket():
        return [(it.labels, it.spend_usd) for it in book.usage(by=["label:ticket"])]

    labels = [{"ticket": "T 1"}, {"ticket": "T 1", "ci": "yes"}, {"ticket": "T2"}, {"ci": "yes"}]
    one, two, three, _ = (
        session_with(book, report(cost_usd=2**n), labels=it) for n, it in enumerate(labels)
    )
    assert by_ticket() == [({}, 8), ({"ticket": "T 1"}, 3), ({"ticket": "T2"}, 4)]

    book.update_session(two, labels={"ticket": "T2"})
    book.fork_session(one)
    book.delete_session(one)
    book.erase_session(three)
    assert by_ticket() == [({}, 13), ({"ticket": "T2"}, 2)]


def test_pages_by_session_have_each_row_once_and_the_whole_total(book):
    daily = [on(day, report(cost_usd=1)) for day in (1, 2, 3)]
    sessions = sorted(session_with(book, *daily) for _ in range(5))
    rows, token = [], None
    while token != "":
        page = book.usage_page(by=["session", "day"], page_size=2, page_token=token)
        rows, token = rows + page.rows, page.next_page_token
        assert page.total.spend_usd == 15

    days = ["2026-03-01", "2026-03-02", "2026-03-03"]
    assert [(it.session, it.day) for it in rows] == [(id_, day) for id_ in sessions for day in days]
