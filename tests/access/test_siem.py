"""What the audit log tells a SIEM: who asked what, from where, and where to continue."""

import pytest
from pydantic import Field, create_model

from minutebook.api.access import READ
from minutebook.api.base import Listing
from minutebook.api.declarations import GET, ApiService
from minutebook.dispatch.asked import asked_in
from minutebook.domain import errors
from minutebook.gateways.auth.source_address import source_address
from minutebook.store.keys.master_file import MasterKeyFile
from tests.access.conftest import audit_trail
from tests.api.calls import refused
from tests.secret_scanning.made_up import KEY


def searches(book):
    found = audit_trail(book, types=["access.*"])
    return [it for it in found if it.facts["method"] == "Search"]


def test_each_search_is_recorded_once_with_its_text_and_its_address(tenant):
    ada, auditor = tenant.client("ada"), tenant.client("audrey", "auditor")
    for text, size in (("marmot", 10), ("marmot", 20), ("heron", 10)):
        auditor.search_page(text, owner="ada", page_size=size)

    first, second = searches(auditor)

    assert (first.actor_name, first.access.of_owner_name) == ("audrey", "ada")
    assert (first.access.asked, second.access.asked) == ({"text": "marmot"}, {"text": "heron"})
    assert (first.access.source_address, first.access.of_owner) == ("127.0.0.1", ada.id)
    assert "marmot" not in str(first.facts)
    assert [it.access for it in searches(tenant.client("ana", "analyst"))] == [None, None]


def test_a_token_a_hold_and_an_erasure_each_have_an_address_until_their_actor_is_erased(tenant):
    ada, admin = tenant.client("ada"), tenant.client("root", "admin")
    admin.create_token("bob")
    admin.place_hold("A case", owner=tenant.client("cy").id)
    ada.erase_session(ada.create_session().id)

    def commands(book):
        issued = audit_trail(admin, actor=book.id, types=["access.command_issued"])
        return {it.trace_id: (it.facts["method"], it.access.source_address) for it in issued}

    changes = audit_trail(admin, types=["token.created", "hold.placed", "erasure.started"])
    known = commands(admin) | commands(ada)
    assert [known[it.trace_id] for it in changes if it.actor in (admin.id, ada.id)] == [
        (method, "127.0.0.1") for method in ("CreateToken", "PlaceHold", "EraseSession")
    ]
    admin.erase_person(ada.id)
    assert list(commands(ada).values()) == [("EraseSession", None)]


def test_a_refusal_has_its_address(tenant):
    with refused("permission_denied"):
        tenant.client("mallory").create_token("mallory", "admin")

    [denial] = audit_trail(tenant.client("audrey", "auditor"), types=["*.denied"])

    assert (denial.actor_name, denial.access.source_address) == ("mallory", "127.0.0.1")
    assert denial.access.asked is None


@pytest.mark.parametrize(("erased", "left"), [("audrey", []), ("ada", ["heron"])])
def test_a_question_goes_with_who_asked_it_and_with_whom_it_was_about(tenant, erased, left):
    admin, auditor = tenant.client("root", "admin"), tenant.client("audrey", "auditor")
    tenant.client("ada"), tenant.client("bob")
    auditor.search_page("marmot", owner="ada")
    auditor.search_page("heron", owner="bob")

    admin.erase_person(erased)

    details = [it.access for it in searches(admin)]
    assert [it.asked["text"] for it in details if not it.erased] == left
    assert [(it.asked, it.source_address) for it in details if it.erased] == [(None, None)] * (
        2 - len(left)
    )


def test_a_customers_erasure_takes_the_questions_about_that_customer(book):
    book.create_session(labels={"customer": "initech"})
    book.list_sessions(owner="*", labels={"customer": "initech"})
    for text in ("Initech", "refund"):
        book.search_page(text, owner="*")

    book.erase_labelled({"customer": "initech"})

    asked = [it.access.asked for it in audit_trail(book, types=["access.*"])]
    assert list(filter(None, asked)) == [{"text": "refund"}]


def test_neither_a_secret_nor_a_purged_text_stays_in_a_question(tenant):
    admin, text = tenant.client("root", "admin"), "the marmot merger"
    admin.create_session(text)
    for asked in (f"{KEY} leak", text):
        admin.search_page(asked, owner="*")
    assert [it.access.asked["text"].replace("*", "") for it in searches(admin)] == [
        *("[redacted] leak", text)
    ]

    assert admin.purge_secret(text=text).questions == 1
    admin.search_page(f"is {text} gone", owner="*")

    assert "marmot" not in str(audit_trail(admin))
    assert searches(admin)[-1].access.asked == {"text": "is [redacted]******* gone"}


def test_a_read_is_still_recorded_when_no_key_can_be_made(book, monkeypatch):
    def down(*_):
        raise errors.KeyProviderUnavailable(provider="vault", cause="TimeoutError")

    book.create_session()
    monkeypatch.setattr(MasterKeyFile, "wrap", down)

    assert book.list_sessions(owner="*", harness="pi").total == 0
    first = audit_trail(book, types=["access.*"])[0]
    assert (first.facts["method"], first.facts["content_lost"]) == ("ListSessions", True)


def test_a_new_query_is_recorded_from_its_declaration():
    fields = {"text": (str, ""), "long": (str, ""), "secret": (str, Field("", repr=False))}
    request = create_model("Find", __base__=Listing, unused=(int, 0), **fields)
    service = ApiService("FindService", "find.proto", "")
    method = service.method(request, Listing, GET("/find"), doc="", access=READ, target=None)

    asked = asked_in(method, request(text="a", long="b" * 9000, secret="c", owner="*", page_size=1))

    assert asked == {"text": "a", "long": {"cut_json": '"' + "b" * 3999}}


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "address"),
    [
        ("ipv4:192.0.2.1", "198.51.100.9", "192.0.2.1"),
        ("ipv6:%5B2001:db8::1%5D", "", "2001:db8::1"),
        ("::ffff:10.0.0.1", "198.51.100.9", "198.51.100.9"),
        ("10.0.0.1", "203.0.113.66, 198.51.100.9, 10.0.0.2", "198.51.100.9"),
        ("10.0.0.1", "198.51.100.9:4711", "198.51.100.9"),
        ("10.0.0.1", "[2001:db8::2]:4711", "2001:db8::2"),
        ("10.0.0.1", "fe80::1%any text", "fe80::1"),
        ("10.0.0.1", "203.0.113.66, unknown", "10.0.0.1"),
        ("10.0.0.1", "", "10.0.0.1"),
        ("unix", "198.51.100.9", ""),
    ],
)
def test_only_a_trusted_proxy_can_say_where_a_call_came_from(peer, forwarded_for, address):
    assert source_address(peer, forwarded_for, ("10.0.0.0/8",)) == address


def test_a_cursor_file_gives_each_event_once(cli, tmp_path):
    feed = ("audit", "log", "--json", "--since", "1h", "--cursor-file", str(tmp_path / "cursor"))

    def new_rows():
        return [(it["facts"]["group"], it["owner_name"]) for it in cli(*feed, *types).rows]

    types = ("--type", "group.*")
    cli("groups", "add", "a", "owner")
    assert new_rows() == [("a", "owner")]
    assert new_rows() == []
    cli("groups", "add", "b", "owner")
    assert new_rows() == [("b", "owner")]
    assert "was saved for other filters" in cli(*feed, status=1).errors
    assert "matches no type" in cli("audit", "log", "--type", "acess.*", status=1).errors
    (tmp_path / "cursor").write_text("notes")
    assert "name a new file" in cli(*feed, *types, status=1).errors
