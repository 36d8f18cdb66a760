"""Reads a resumed file as its agent would, and adds to it as its agent would."""

import json
from uuid import uuid4

from minutebook.formats.file_reader import Reading
from minutebook.importers.format_detection import recognise
from tests.importers import records as r

HARNESSES = ["claude-code", "codex", "pi"]


def lines(resumed):
    return [json.loads(it) for it in resumed.path.read_bytes().splitlines()]


def shown(messages):
    """Each part as text. A call is `name(id)` and its result is `id: text`."""
    forms = {"tool_call": "{0.name}({0.call_id})", "tool_result": "{0.call_id}: {0.text}"}
    forms |= {"media": "{0.media_type}", "reasoning": "thinks {0.text}"}
    return [forms.get(it.type, "{0.text}").format(it) for each in messages for it in each.parts]


def entries(path):
    reading = Reading(recognise(path), path.name, 1, alone=True)
    with path.open("rb") as file:
        reads = list(reading.read(file))
    assert not any(read.problems for read in reads)
    return [it for read in reads for it in read.own if it.type in ("message", "compaction")]


def history(resumed):
    return shown(entries(resumed.path))


def append(resumed, *records):
    with resumed.path.open("ab") as file:
        file.write(r.jsonl(*records))


def go_on(resumed, prompt, answer, *, after=-1):
    """Adds a turn that uses 10 input tokens. `after` is the index of the line that it follows."""
    asked, answered, last = uuid4().hex, uuid4().hex, lines(resumed)[after]
    if resumed.harness == "codex":
        total = 10 * (1 + resumed.path.read_text().count("total_token_usage"))
        spent = r.token_count(total=(total, 0, 1), last=(10, 0, 1))
        turn = [r.event("task_started"), r.said("user", prompt), r.said("assistant", answer), spent]
        append(resumed, *turn, r.event("task_complete"))
    elif resumed.harness == "pi":
        said = r.pi_said("assistant", answer, answered[:8], asked[:8])
        append(resumed, r.pi_said("user", prompt, asked[:8], last["id"]), said)
    else:
        append(resumed, r.user(asked, last["uuid"], prompt), r.assistant(answered, asked, answer))
