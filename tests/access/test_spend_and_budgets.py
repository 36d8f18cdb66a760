"""Spend across owners, for each role, and the budgets that watch it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime

import httpx

from infra.cluster import Cluster
from minutebook import Client
from tests.access.conftest import audit_trail
from tests.api.calls import refused
from tests.projections.entries import session_with
from tests.projections.spending import on, report

REACHED = "budget.threshold_reached"
JANUARY = datetime(2026, 1, 1, tzinfo=UTC)


def alerts(book):
    facts = (event.facts for event in audit_trail(book, types=[REACHED]))
    return [(it["name"], it["month"], it["percent"]) for it in facts]


def test_each_role_sees_the_same_spend_under_the_names_that_it_may_know(tenant, new_tenant):
    admin, analyst = tenant.client("root", "admin"), tenant.client("ana", "analyst")
    for name, cost in (("ada", 1), ("bob", 2)):
        about = {"project": "Our shop", "labels": {"client": "Acme"}}
        session_with(tenant.client(name), report(cost_usd=cost), **about)
        admin.add_to_group("web", name, since=JANUARY)
    session_with(new_tenant().client("ada"), report(cost_usd=4), project="Our shop")

    [row] = admin.usage(owner="*", by=["group", "project", "label:client"], project="Our shop")
    assert (row.group, row.project, row.labels) == ("web", "Our shop", {"client": "Acme"})
    assert row.spend_usd == 3
    people = {it.owner_name: it.spend_usd for it in admin.usage(owner="*", by=["person"])}
    assert people == {"ada": 1, "bob": 2}
    seen = list(analyst.usage(by=["group", "person", "project"]))
    assert {(it.group, it.owner_name[:7], it.project[0]) for it in seen} == {
        ("web", "person-", "#")
    }
    with refused("permission_denied"):
        analyst.usage_page(by=["label:client"])
    assert [it.spend_usd for it in tenant.client("bob").usage(group="web")] == [2]


def test_a_held_sessions_label_stays_for_auditors_and_an_erased_persons_spend_in_its_group(tenant):
    admin, ada = tenant.client("root", "admin"), tenant.client("ada")
    admin.add_to_group("web", "ada", since=JANUARY)
    session = session_with(ada, report(cost_usd=1), labels={"client": "Acme"})
    hold = admin.place_hold("A matter", session_id=session)
    ada.delete_session(session)

    assert [it.labels for it in ada.usage(by=["label:client"])] == [{}]
    assert [it.labels for it in admin.usage(owner="*", by=["label:client"])] == [{"client": "Acme"}]

    admin.release_hold(hold.id)
    admin.erase_person(ada.id)
    [row] = admin.usage(owner="*", by=["group", "person", "label:client"])
    assert (row.group, row.owner_name, row.labels, row.spend_usd) == ("web", None, {}, 1)


def test_each_threshold_is_raised_once_for_each_month_and_limit(tenant):
    admin, ada = tenant.client("root", "admin"), tenant.client("ada")
    admin.add_to_group("web", "ada", since=JANUARY)
    assert admin.set_budget(group="web", limit_usd=0.6, since="2026-03").recorded
    assert not admin.set_budget(group="web", limit_usd=0.6, since="2026-03").recorded
    admin.set_budget(project="Our shop", limit_usd=1, thresholds=[100], since="2026-03")
    before = report(cost_usd=9) | {"occurred_at": JANUARY}
    session = session_with(ada, before, on(1, report(cost_usd=0.3)), project="Our shop")

    web, shop = admin.budgets(month="2026-03")
    assert (web.spend_usd, web.reached, shop.reached) == (0.3, [50], [])
    assert admin.budgets(month="2026-01") == []

    ada.delete_session(session)
    session_with(tenant.client("bob"), on(2, report(cost_usd=0.7)), project="Our shop")
    admin.set_budget(group="web", limit_usd=0.1, since="2026-04")
    assert [it.reached for it in admin.budgets(month="2026-03")] == [[50], [100]]

    admin.set_budget(group="web", limit_usd=0.5, since="2026-03")
    admin.remove_budget(project="Our shop")
    assert [it.name for it in admin.budgets(month="2026-03")] == ["web"]
    march = [("web", "2026-03", 50), ("Our shop", "2026-03", 100), ("web", "2026-03", 50)]
    assert alerts(admin) == march


def test_a_budget_outlasts_the_admin_who_set_it(tenant):
    first, second = tenant.client("root", "admin"), tenant.client("next", "admin")
    first.set_budget(project="shop", limit_usd=1, since="2026-03")
    second.erase_person(first.id)
    session_with(second, on(1, report(cost_usd=0.5)), project="shop")

    assert [it.reached for it in second.budgets(month="2026-03")] == [[50]]
    assert second.remove_budget(project="shop").recorded


def test_budgets_are_for_admins_and_stay_within_their_tenant(tenant, new_tenant):
    admin, stranger = tenant.client("root", "admin"), new_tenant().client("root", "admin")
    admin.set_budget(project="shop", limit_usd=1)
    session_with(stranger, report(cost_usd=5), project="shop")

    assert stranger.budgets() == []
    for role in ("auditor", "analyst"):
        reader = tenant.client(role, role)
        assert [(it.name, it.spend_usd) for it in reader.budgets()] == [("shop", 0)]
        reads = audit_trail(admin, actor=reader.id, types=["access.privileged_read"])
        assert [it.facts["method"] for it in reads] == ["ListBudgets"]
        with refused("permission_denied"):
            reader.remove_budget(project="shop")
    with refused("permission_denied"):
        tenant.client("ada").budgets()
    with refused("invalid_argument"):
        stranger.remove_budget(project="shop")
    for bad in (
        *({"group": "also"}, {"project": None}, {"limit_usd": 0}, {"limit_usd": float("nan")}),
        *({"thresholds": [0]}, {"since": "2026-13"}, {"timezone": "Mars/Olympus"}),
    ):
        with refused("invalid_argument"):
            admin.set_budget(**{"project": "shop", "limit_usd": 1} | bad)


def test_two_servers_raise_one_event_and_report_one_metric(tmp_path, database_url):
    with ExitStack() as exits:
        cluster = exits.enter_context(Cluster(tmp_path, database_url=database_url))
        servers = [cluster.start("gateway,projector,jobs"), cluster.start("gateway,jobs")]
        books = [exits.enter_context(Client(it.grpc, cluster.token)) for it in servers]
        budget = books[0].set_budget(project="shop", limit_usd=10, since="2026-03")
        session = session_with(books[0], on(1, report(cost_usd=5)), project="shop")

        deadline = time.monotonic() + 20
        while not alerts(books[0]) and time.monotonic() < deadline:  # Nobody asks for a check.
            time.sleep(0.1)
        assert alerts(books[0]) == [("shop", "2026-03", 50)]

        books[0].append(session, on(2, report(cost_usd=4)))
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda book: book.budgets(), books * 4))

        assert alerts(books[1]) == [("shop", "2026-03", 50), ("shop", "2026-03", 80)]
        for server in servers:
            page = httpx.get(f"http://{server.http}/metrics", trust_env=False).text
            for percent, count in ((80, 1), (100, 0)):
                labels = f'{{budget="{budget.id}",percent="{percent}"}}'
                assert f"minutebook_budget_alerts_total{labels} {count}.0" in page
                assert f"minutebook_budget_threshold_reached{labels} 0.0" in page
