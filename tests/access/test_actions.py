"""Who finds whose actions."""

import pytest

from minutebook.domain import errors
from tests.access.conftest import audit_trail
from tests.actions.test_listing import CALL, ran
from tests.importers import records as r
from tests.importers.desk import Desk
from tests.projections.entries import session_with


def test_an_auditor_finds_a_file_across_the_tenant_and_is_recorded(tenant, new_tenant):
    ada, bob, stranger = tenant.client("ada"), tenant.client("bob"), new_tenant().client("eve")
    auditor = tenant.client("aud", "auditor")
    for day, who in enumerate((ada, stranger, bob, ada), start=1):
        commit = ran("tee app/.env && git commit", "[main 1a2b3c4] Fix", day=day)
        session_with(who, *commit, project="a shop")

    first = auditor.actions_page(file=".env", owner="*", page_size=2)
    rest = auditor.actions_page(file=".env", owner="*", page_token=first.next_page_token)

    assert [it.owner_name for it in first.actions + rest.actions] == ["ada", "bob", "ada"]
    assert len(list(auditor.actions(file="app/*", project="a shop", owner="*"))) == 3
    assert len(list(auditor.blame("1a2b3c4", owner="*"))) == 3
    assert [it.owner for it in bob.blame("app/.env")] == [bob.id]
    for refused in (bob, tenant.client("ana", "analyst")):
        with pytest.raises(errors.PermissionDenied):
            refused.actions_page(owner="*")
    reads = audit_trail(auditor, actor=auditor.id, types=["access.privileged_read"])
    assert all(asked in str(reads) for asked in ("ListActions", "app/*", "Blame", "1a2b3c4"))


def test_a_hidden_session_and_a_colleagues_copy_hide_nothing(tenant, tmp_path):
    ada, bob, auditor = tenant.client("ada"), tenant.client("bob"), tenant.client("aud", "auditor")
    lines = [r.user("u", None, "Go"), r.assistant("a", "u", r.tool_use(CALL, command="rm -rf x"))]
    collected = Desk(tenant.client("ada", "collector"), tmp_path).load(*lines)
    Desk(bob, tmp_path).load(*lines)

    ada.delete_session(collected.session_id)

    assert list(ada.actions()) == []
    assert [it.owner for it in bob.actions(command="rm")] == [bob.id]
    [found] = auditor.actions(command="rm", owner="*")
    assert (found.owner, found.deleted) == (ada.id, True)
