"""Bundles of what release 0.1.0 stored, whose envelopes commit to no content."""

import pytest

from minutebook import Client
from minutebook.api.audit import GET_EVIDENCE
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import running
from minutebook.store.proofs import attestations
from tests.api.calls import refused, user
from tests.audit.test_bundles import OTHER_BYTES, check, decoded, lines_of, save, secrets_of
from tests.compatibility.conftest import of_the_first_release

pytestmark = of_the_first_release


@pytest.fixture
def old(kept, monkeypatch):
    """A session with several blocks of versions."""
    monkeypatch.setattr(attestations, "BLOCK_VERSIONS", 4)
    with Client() as book:
        row = book.get_session(key="refund")
    assert row.version > 8
    return row


def first_message(book, session):
    return next(book.events(session.id, types=["session.message_appended"]))


def attested(book):
    return book.read_log(types=["content.attested"]).events


def test_old_content_is_proven_without_a_key_and_the_weaker_claim_is_stated(
    cli, kept, old, tmp_path
):
    path = tmp_path / "bundle"
    with Client() as book:
        with_content = sum(event.content is not None for event in book.events(old.id))
        book.append(old.id, user("Years later"))
        book.export_bundle(old.id, path)
        last = attested(book)[-1].recorded_at

    [report] = check(cli, path, kept.public_key).rows

    assert (report["attested_events"], report["attested_at"]) == (with_content, last.isoformat())
    said = cli("audit", "verify-bundle", path, "--key", kept.public_key).output
    assert "not hashed into the log when it was recorded" in " ".join(said.split())
    assert secrets_of(old.id)[0] not in decoded(path)
    assert b"Years later" in decoded(path)


def test_changed_old_content_or_a_misplaced_attestation_is_caught(cli, kept, old, tmp_path):
    cli("audit", "bundle", old.id, "-o", path := tmp_path / "bundle")
    first, second, *_ = (n for n, line in enumerate(lines_of(path)) if "attestation" in line)
    for tamper in (
        lambda lines: lines[first + 1]["event"].update(content=OTHER_BYTES),
        lambda lines: lines.pop(first),
        lambda lines: lines[first].update(lines[second]),
        lambda lines: lines[first]["attestation"].update(recorded_micros=1),
    ):
        tamper(lines := lines_of(path))
        save(tmp_path / "changed", lines)
        check(cli, tmp_path / "changed", kept.public_key, status=1)


def test_content_is_attested_once_and_a_later_redaction_or_growth_changes_nothing(
    cli, kept, old, tmp_path, monkeypatch
):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")  # A redaction waits for the read models.
    with Client() as book:
        book.export_bundle(old.id, tmp_path / "first")
        before = attested(book)
        book.append(old.id, user("Years later"))
        book.redact(old.id, first_message(book, old).version)
        assert first_message(book, old).erased
        book.export_bundle(old.id, tmp_path / "second")

        assert attested(book) == before != []
    check(cli, tmp_path / "second", kept.public_key)


def test_a_forks_attestations_stop_at_the_fork_and_its_messages_can_be_withheld(
    cli, kept, old, tmp_path
):
    with Client() as book:
        book.export_bundle(old.id, tmp_path / "parent")
        message = first_message(book, old)
        said, version = message.content["parts"][0], message.version
        fork = book.fork_session(old.id, at_version=version).id
        book.export_bundle(fork, tmp_path / "fork", withhold=[version])
        facts = attested(book)[-1].facts

    assert facts["first"] + len(facts["commitments"]) - 1 == version
    assert said["text"].encode() in decoded(tmp_path / "parent")
    assert said["text"].encode() not in decoded(tmp_path / "fork")
    [report] = check(cli, tmp_path / "fork", kept.public_key).rows
    assert report["withheld"] == [f"{old.id}@{version}"]


async def test_a_gateway_that_cannot_sign_succeeds_once_the_attestations_are_signed(old):
    request = GET_EVIDENCE.request(session_id=old.id, format=2)
    async with running(Settings.load(roles=["gateway"])) as gateway:
        with refused("not_signed_yet"):
            await gateway.api.call(gateway.owner, GET_EVIDENCE, request)
        async with running(Settings.load(roles=[])) as signing:
            signing.signer.sign()

        evidence = await gateway.api.call(gateway.owner, GET_EVIDENCE, request)

    assert evidence.streams[0].version == old.version


def test_old_subagents_are_found_attested_and_shown(cli, kept, tmp_path, monkeypatch):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")
    with Client() as book:
        child = next(it for it in book.sessions(kinds=["subagent"]) if it.message_count)
        said = [it.text for it in book.transcript(child.id)]
        book.export_bundle(child.parent_id, path := tmp_path / "bundle")

    verdict, *shown = cli("audit", "show-bundle", path, "--key", kept.public_key, "--json").rows

    assert (child.id in verdict["subagents"], verdict["whole"]) == (True, True)
    assert [it["text"] for it in shown if it["session_id"] == child.id] == said
