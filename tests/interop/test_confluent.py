"""A consumer on librdkafka, given only the topic, arrives at what `minutebook usage` says."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from minutebook.host.settings import Settings
from minutebook.host.store import open_log
from minutebook.stream.relay import backfill
from tests.processes import COMMAND
from tests.projections.spending import PRICED, repeat_a_deleted_call, report, spend

pytestmark = pytest.mark.interop

EXAMPLES = Path(__file__).parents[2] / "examples"


def publish(kafka, topic, after):
    settings = Settings.load(kafka_bootstrap=kafka.bootstrap)
    log = open_log(settings)
    with closing(log.database):
        list(backfill(log.rows, settings.topic(topic), after, log.rows.head().position))


def example(kafka, topic):
    command = [sys.executable, EXAMPLES / "usage_confluent.py", kafka.bootstrap, topic]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_example_reaches_the_same_totals_despite_duplicates(book, kafka, topic):
    subprocess.run([*COMMAND, "import", EXAMPLES / "samples"], check=True, capture_output=True)
    sessions = spend(book, Random(1), 200)
    repeat_a_deleted_call(book)
    publish(kafka, topic, after=0)
    book.append(book.fork_session(sessions[1]).id, report(cost_usd=0.1))
    book.delete_session(sessions[0])
    publish(kafka, topic, after=20)

    ran = example(kafka, topic)

    total = json.loads(subprocess.check_output([*COMMAND, "usage", "--json"]))
    total = {name: amount for name, amount in total.items() if name not in PRICED}
    assert all(total.values())
    assert (ran.returncode, ran.stderr) == (0, "")
    assert {"total": True} | json.loads(ran.stdout) == total


def test_the_example_gives_no_totals_for_a_topic_that_lacks_its_start(book, kafka, topic):
    spend(book, Random(1), 20)
    publish(kafka, topic, after=5)

    ran = example(kafka, topic)

    assert (ran.returncode, ran.stdout) == (1, "")
    assert "minutebook stream backfill" in ran.stderr
