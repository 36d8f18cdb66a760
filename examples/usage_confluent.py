"""The totals of `minutebook usage`, from the topic alone: no Minutebook code, and no key.

    pip install confluent-kafka
    python examples/usage_confluent.py HOST:PORT [TOPIC] [-X security.protocol=SASL_SSL ...]

It reads the topic from its start to its present end, and sums the events of every owner.
docs/developers/stream.md describes the records, and
docs/developers/analytics.md the rules for counting them.
"""

import argparse
import json
import math
import sys
from collections import Counter

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

COUNTS = ("runs", "failed_runs", "tool_calls", "failed_tool_calls", "doubtful_copies")
TOKENS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "reasoning_tokens",
)
UNREPORTED = "unreported_responses"
WAIT_SECONDS = 30


def records(consumer, topic):
    found = consumer.list_topics(topic, WAIT_SECONDS).topics[topic]
    if found.error:
        raise KafkaException(found.error)
    unread = set(found.partitions)
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
    while unread:
        record = consumer.poll(WAIT_SECONDS)
        if record is None:
            sys.exit("Kafka stopped answering.")
        elif not record.error():
            yield record
        elif record.error().code() == KafkaError._PARTITION_EOF:
            unread.discard(record.partition())
        else:
            raise KafkaException(record.error())


def events(records):
    """Yields each event once. Positions rise within a partition, so a lower one is a duplicate."""
    done, epoch = Counter(), None
    for record in records:
        headers = dict(record.headers() or ())
        if not headers.get("ce_source", b"").startswith(b"urn:minutebook:"):
            continue
        value, partition = json.loads(record.value()), record.partition()
        if value["epoch"] != (epoch := epoch or value["epoch"]):
            sys.exit("The log was restored, so the topic may hold events that it has lost.")
        if int(headers["ce_follows"]) > done[partition]:
            sys.exit("The topic lacks events; read one made by 'minutebook stream backfill'.")
        if value["position"] > done[partition]:
            done[partition] = value["position"]
            if value["type"] != "log.watermark":
                yield value


def totals(events):
    sums, reports = Counter(), Counter()

    def spend(usage, sign):
        amounts = {name: usage[name] for name in (*TOKENS, UNREPORTED) if name in usage}
        if "cost_usd" in usage:
            # Sum the cost as whole nano-dollars.
            amounts["cost_usd"] = math.floor(usage["cost_usd"] * 1e9 + 0.5)
        for name, amount in amounts.items():
            sums[name] += sign * amount
            reports[name] += sign

    for event in events:
        facts = event["facts"]  # An event omits any fact that has its default value.
        if facts.get("inherited") or facts.get("visibility") == "context":
            continue
        match event["type"]:
            case "session.usage_recorded" | "session.usage_corrected":
                spend({} if facts.get("withdrawn") else facts["usage"], 1)
                spend(facts.get("previous", {}), -1)
            case "session.run_started":
                sums["runs"] += 1
            case "session.run_ended" if facts["outcome"] == "failed":
                sums["failed_runs"] += 1
                sums["runs"] += facts.get("unstarted", False)
            case "session.message_appended" | "session.message_corrected":
                for call in facts.get("calls", []):
                    sums["tool_calls"] += not call.get("inherited")
                for result in facts.get("results", []):
                    sums["failed_tool_calls"] += "failed" in result and not result.get("inherited")
            case "session.counts_corrected":
                sums.update({name: facts.get(name, 0) for name in COUNTS})

    return {
        **{name: sums[name] if reports[name] else None for name in TOKENS},
        "cost_usd": sums["cost_usd"] / 10**9 if reports["cost_usd"] else None,
        **{name: sums[name] for name in (*COUNTS, UNREPORTED)},
    }


def main():
    parser = argparse.ArgumentParser(description="Print total usage as JSON.")
    parser.add_argument("bootstrap", metavar="HOST:PORT")
    parser.add_argument("topic", nargs="?", default="minutebook.events")
    parser.add_argument("-X", action="append", default=[], metavar="NAME=VALUE", dest="options")
    given = parser.parse_args()
    consumer = Consumer(
        {
            "bootstrap.servers": given.bootstrap,
            "group.id": "usage-example",
            "enable.auto.commit": False,  # The sums are in memory, so each run starts afresh.
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            **dict(option.partition("=")[::2] for option in given.options),
        }
    )
    try:
        print(json.dumps(totals(events(records(consumer, given.topic)))))
    except KafkaException as error:
        sys.exit(error.args[0].str())
    finally:
        consumer.close()


if __name__ == "__main__":
    main()
