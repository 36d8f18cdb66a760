"""A search of the whole tenant: who may ask, and whose words it finds."""

import pytest

from minutebook.domain import errors
from tests.access.conftest import audit_trail
from tests.projections.entries import session_with, user

WAYS = [{}, {"regex": True}, {"within": ["original"]}]


def saying(book, text):
    return session_with(book, user(text, original={"data": text.encode()}))


def test_an_auditor_finds_every_owners_words_newest_first_and_no_other_tenants(new_tenant):
    ours = new_tenant()
    ada, bob, auditor = ours.client("ada"), ours.client("bob"), ours.client("al", "auditor")
    text = "see src/bake.py => calculateOvenScheduleNow a b c d e f g h i"
    hers, his = saying(ada, text), saying(bob, text)
    saying(bob, "py bake src, calculate oven schedule, a b c d e f g h")
    saying(new_tenant().client("eve"), text)

    for way in WAYS:
        for asked in ("src/bake.py", "calculateOvenSchedule", "=>", "a b c d e f g h i"):
            hits = list(auditor.search(asked, owner="*", **way))
            assert [(it.session_id, it.owner_name) for it in hits] == [(his, "bob"), (hers, "ada")]
        assert [hit.session_id for hit in ada.search("bake", **way)] == [hers]
        assert [it.session_id for it in auditor.search("bake", owner=ada.id, **way)] == [hers]
        assert list(ada.search("bake", session_id=his, **way)) == []
        first = auditor.search_page("=>", owner="*", page_size=1, **way)
        rest = auditor.search_page("=>", owner="*", page_token=first.next_page_token, **way)
        assert [hit.session_id for hit in first.hits + rest.hits] == [his, hers]

    reads = audit_trail(auditor, types=["access.privileged_read"])
    assert ("Search", "*") in {(it.facts["method"], it.facts["of_owner"]) for it in reads}


def test_only_an_overseer_searches_the_tenant(tenant):
    for role in ("member", "runner", "analyst", "collector"):
        book = tenant.client(role, role)
        for way in WAYS:
            with pytest.raises(errors.PermissionDenied):
                book.search_page("otter", owner="*", **way)


def test_what_is_hidden_but_held_is_found_by_overseers_and_what_is_erased_by_nobody(tenant):
    ada, bob, cy = map(tenant.client, ("ada", "bob", "cy"))
    admin = tenant.client("root", "admin")
    held, deleted, _ = (saying(book, "otter") for book in (ada, bob, cy))
    admin.place_hold(session_id=held, reason="A dispute")
    ada.delete_session(held)
    bob.delete_session(deleted)
    admin.erase_person(cy.id)

    for way in WAYS:
        hits = admin.search("otter", owner="*", **way)
        assert [(hit.session_id, hit.deleted) for hit in hits] == [(held, True)]
        assert list(ada.search("otter", **way)) == []
