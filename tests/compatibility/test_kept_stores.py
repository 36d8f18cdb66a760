"""What each release stored still opens, verifies, gives the same answers and takes more."""

import json
import subprocess

import pytest

from minutebook import Client, __version__
from minutebook.domain.catalogue import EVENT_TYPES
from tests.processes import COMMAND
from tools.fixtures import adapters, answers
from tools.fixtures.kept import FIXTURES, Kept


def command(*arguments):
    ran = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def verified_events(kept):
    trusted = ["--checkpoint", kept.checkpoint, "--key", kept.public_key]
    return json.loads(command("audit", "verify", "--json", *trusted))["events"]


def changed_answers(book, kept):
    return [
        f"{it['method']}({it['keywords']}): {difference}"
        for it in kept.load("answers")
        for difference in answers.differences(it["answer"], answers.ask(book, it))
    ]


def test_a_kept_store_verifies_gives_the_same_answers_and_goes_on(kept):
    command("migrate")
    before = verified_events(kept)

    with Client() as book:
        assert changed_answers(book, kept) == []

        old = book.get_session(key="refund")
        receipt = book.append(old.id, {"role": "user", "text": "Years later"})
        fork = book.fork_session(old.id)

        assert receipt.version == old.version + 1
        assert [message.text for message in book.transcript(fork.id)][-1] == "Years later"
        assert book.checkpoint().public_key == kept.public_key.read_text().strip()
    assert verified_events(kept) >= before + 2


def test_read_models_rebuilt_from_a_kept_log_give_the_same_answers(kept):
    command("migrate")
    command("projections", "rebuild")

    with Client() as book:
        assert changed_answers(book, kept) == []


@pytest.mark.interop
def test_each_adapter_reads_back_what_it_stored(kept):
    command("migrate")

    with Client() as book:
        for it in kept.load("frameworks"):
            now = adapters.read(book, it["framework"])
            assert it["answer"]
            assert list(answers.differences(it["answer"], now, it["framework"])) == []


@pytest.mark.parametrize("store", ["embedded", "postgres"])
def test_this_version_has_a_kept_store_with_every_event_type(store):
    advice = "Add a step to tools/fixtures/history.py if need be, and see docs/upgrading.md."
    assert (FIXTURES / __version__ / store).is_dir(), "Run 'make fixtures'."

    asked = Kept(FIXTURES / __version__ / store).load("answers")
    pages = [it["answer"] for it in asked if it["method"] == "read_log"]
    stored = {event["type"] for page in pages for event in page["events"]}

    assert EVENT_TYPES.keys() - stored == set(), advice
