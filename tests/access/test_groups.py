"""Groups, and their dated memberships."""

import random
import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from minutebook.domain.identity.groups import MemberAdded, MemberRemoved, PersonGroups
from tests.access.conftest import audit_trail
from tests.api.calls import refused

JAN, FEB, MAR = (datetime(2020, month, 1, tzinfo=UTC) for month in (1, 2, 3))


def members(book, group="", **asked):
    return [(it.group, it.owner_name) for it in book.memberships(group, **asked)]


def test_a_move_does_not_rewrite_the_past(tenant):
    admin, ada = tenant.client("root", "admin"), tenant.client("ada")
    admin.add_to_group("Data, Science/ML", "ada", since=JAN)
    admin.remove_from_group("Data, Science/ML", ada.id, since=MAR)
    admin.add_to_group("payments", "ADA", since=MAR)

    assert members(admin, at=FEB) == [("Data, Science/ML", "ada")]
    assert members(admin, at=MAR) == members(admin) == members(ada) == [("payments", "ada")]
    assert [(it.since, it.until) for it in admin.memberships(history=True)] == [
        (JAN, MAR),
        (MAR, None),
    ]
    assert [(it.name, it.members) for it in admin.groups()] == [
        ("Data, Science/ML", 0),
        ("payments", 1),
    ]
    assert members(tenant.client("bob"), history=True) == []


def test_each_change_is_one_event_and_a_repeat_is_none(tenant):
    admin, ada = tenant.client("root", "admin"), tenant.client("ada")
    changes = [admin.add_to_group("a", "ada"), admin.add_to_group("a", "ada")]
    changes += [admin.remove_from_group("a", "ada"), admin.remove_from_group("b", "ada")]

    assert [it.recorded for it in changes] == [True, False, True, False]
    events = audit_trail(admin, types=[MemberAdded.type, MemberRemoved.type])
    assert [(e.type, e.owner, e.actor, e.facts["group"]) for e in events] == [
        ("group.member_added", ada.id, admin.id, "a"),
        ("group.member_removed", ada.id, admin.id, "a"),
    ]


def test_groups_stay_within_their_tenant(tenant, new_tenant):
    ada, stranger = tenant.client("ada"), new_tenant().client("root", "admin")
    tenant.client("root", "admin").add_to_group("a", "ada")

    assert list(stranger.groups()) == members(stranger, "a", history=True) == []
    for who in ("ada", ada.id):
        with refused("owner_not_found"):
            stranger.add_to_group("a", who)
    with refused("permission_denied"):
        ada.add_to_group("b", ada.id)


def test_bad_changes_are_refused(tenant):
    admin = tenant.client("root", "admin")
    for group in ("", " a", "a\nb", "a\x00"):
        with refused("invalid_argument"):
            admin.add_to_group(group, "root")
    with refused("limit_exceeded"):
        admin.add_to_group("a" * 256, "root")
    for asked in ({"owner": "root", "since": FEB, "until": JAN}, {"owner": "*"}):
        with refused("invalid_argument"):
            admin.add_to_group("a", **asked)
    assert list(admin.groups()) == []


@pytest.mark.parametrize("seed", range(20))
def test_periods_agree_with_a_set_of_days(seed):
    rng, person, days = random.Random(seed), PersonGroups("ada"), set()
    for _ in range(30):
        group, first = rng.choice("ab"), rng.randrange(12)
        end = rng.choice([None, rng.randrange(first + 1, 14)])
        kind, span = rng.choice([MemberAdded, MemberRemoved]), range(first, end or 15)
        period = {"since": JAN + timedelta(first), "until": end and JAN + timedelta(end)}
        person = person.after([kind(group=group, **period)])
        touched = {(group, day) for day in span}
        days = days | touched if kind is MemberAdded else days - touched

        covered = [
            (it.group, day)
            for it in person.memberships
            for day in range(15)
            if it.covers(JAN + timedelta(day))
        ]
        assert sorted(covered) == sorted(days)
        assert len(person.memberships) == sum((g, day - 1) not in days for g, day in days)


def test_the_commands_date_a_move(cli):
    cli("tokens", "create", "ada")
    said = cli("groups", "add", "Data science", "ada", "owner", "--since", "2020-01-01").output
    assert "ada is in Data science from 2020-01-01 00:00 UTC." in said
    kolkata = ("--since", "2020-03-01", "--timezone", "Asia/Kolkata")
    [change] = cli("groups", "remove", "Data science", "ada", *kolkata, "--json").rows

    assert change["memberships"][0]["until"] == "2020-02-29T18:30:00Z"
    assert "ada" in cli("groups", "members", "Data science", "--at", "2020-02-01").output
    assert "ada" not in cli("groups", "members").output
    assert "owner_not_found" in cli("groups", "add", "new", "ada", "nobody", status=1).errors
    assert "No group has" in cli("groups", "remove", "data science", "ada", status=1).errors
    assert cli("groups", "list", "--json").rows == [{"name": "Data science", "members": 1}]


def test_the_guides_commands_run_in_order(cli):
    guide = (Path(__file__).parents[2] / "docs/operators/people.md").read_text()
    outputs = {
        it: cli(*shlex.split(it)).output for it in re.findall(r"^minutebook (.+)", guide, re.M)
    }

    assert "ada@example.com" in outputs["groups members search --at 2026-02-15"]
    assert outputs["audit log --type 'group.*'"].count("for ada@example.com") == 3
