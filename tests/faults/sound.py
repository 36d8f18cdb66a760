"""A small history that breaks no rule, with one restore, for each test to doctor."""

import json
import secrets
from base64 import b64encode
from collections import Counter
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from faults.checker import hashing
from faults.checker.history import (
    Attempt,
    Event,
    Failover,
    Fault,
    History,
    Log,
    Read,
    Record,
    Restore,
    Watch,
)

FIRST_EPOCH, SECOND_EPOCH = "a" * 32, "b" * 32
BACKED_UP, SIGNED = 13, 15
_KEY = Ed25519PrivateKey.generate()
_PUBLIC_KEY = "log+0+" + b64encode(b"\1" + _KEY.public_key().public_bytes_raw()).decode()


def add(log, stream_id, type_, trace=None, *, epoch=None, content=None, **facts):
    """Appends a well-formed event."""
    events = log.events
    version = Counter(event.stream_id for event in events)[stream_id] + 1
    header = {"stream_id": stream_id, "version": version, "type": type_, "facts": facts}
    envelope = json.dumps(header | {"trace_id": trace, "command_id": secrets.token_hex(8)}).encode()
    epoch, position = epoch or events[-1].epoch, len(events) + 1
    digest = content and sha256(content).digest()
    leaf = hashing.leaf_hash(epoch, position, position, envelope, digest)
    events.append(Event(position, epoch, position, envelope, digest, digest, leaf))
    return events[-1]


def checkpoint(events):
    root = hashing.root([bytes.fromhex(event.leaf_hash) for event in events])
    text = f"log\n{len(events)}\n{b64encode(root).decode()}\n"
    return f"{text}\n— log {b64encode(bytes(4) + _KEY.sign(text.encode())).decode()}\n"


def history():
    old = Log([], {"talk", "run"}, [], _PUBLIC_KEY)
    add(old, "talk", "session.created", epoch=FIRST_EPOCH)
    add(old, "talk", "session.message_appended", "hello", content=b"sealed")
    add(old, "fork", "session.created", "fork")
    add(old, "run", "session.run_claimed", runner="claim")
    add(old, "run", "session.message_appended", "leased")
    add(old, "run", "session.interaction_answered", "answer", interaction_id="may")
    add(old, "run", "session.run_ended")
    add(old, "due", "session.created", fire={})
    add(old, "often", "schedule.fired", slot="noon", cause="due", session_id="due")
    add(old, "manual", "session.created", fire={})
    add(old, "often", "schedule.fired", "fire", slot="noon", cause="manual", session_id="manual")
    add(old, "fact", "proposal.promoted", "decide")
    add(old, "private", "session.created")
    add(old, "private", "session.key_destroyed")
    add(old, "talk", "session.message_appended", "lost")
    old.checkpoints = [checkpoint(old.events[:SIGNED])]

    new = Log(old.events[:BACKED_UP], {"talk", "run"}, [], _PUBLIC_KEY)
    add(new, "note", "log.restored", epoch=SECOND_EPOCH, lost_events=SIGNED - BACKED_UP)
    add(new, "private", "session.key_destroyed")
    add(new, "talk", "session.message_appended", "after")
    new.checkpoints = [checkpoint(new.events[:5]), checkpoint(new.events)]

    done = {"fork": "ForkSession", "claim": "ClaimRun", "answer": "Answer", "lost": "Append"}
    done |= {"fire": "FireSchedule", "decide": "DecideProposal", "erase/private": "EraseSession"}
    return History(
        attempts=[
            Attempt("hello", "Append", outcome="unknown"),
            Attempt("hello", "Append", outcome="done", receipt=2),
            Attempt("leased", "Append", outcome="done", lease=1),
            Attempt("fenced", "Append", outcome="refused", code="lease_lost", lease=1),
            Attempt("vanished", "Append", outcome="unknown"),
            Attempt("after", "Append", era=1, outcome="unknown"),
            *(Attempt(command, method, outcome="done") for command, method in done.items()),
        ],
        reads=[Read("inventory", "talk", wrote=2, saw=2)],
        watches=[Watch("one", _watched(old), expired=True), Watch("one", _watched(new))],
        records=_published([*old.events, *new.events[BACKED_UP - 3 :]]),
        faults=[Fault("restore", "", 0, 0, bit=False), Fault("restore", "", 0, 0, bit=True)],
        logs=[old, new],
        losses=[Restore(BACKED_UP, SECOND_EPOCH, SIGNED, SIGNED - BACKED_UP)],
        watched_through=len(new.events),
        live={"usage.amounts": ["(1)", "(2)"], "usage.parked": []},
        rebuilt={"usage.amounts": ["(2)", "(1)"], "usage.parked": []},
    )


def failed_over(history, **stated):
    """Turns the history's restore into a failover, from which an operator recovered."""
    new, facts = history.logs[1], {"lost_events": SIGNED - BACKED_UP, "last_lost_position": SIGNED}
    del new.events[BACKED_UP:]
    add(new, "note", "log.recovered", epoch=SECOND_EPOCH, **facts | stated)
    add(new, "private", "session.key_destroyed")
    add(new, "talk", "session.message_appended", "after")
    new.checkpoints = [checkpoint(new.events)]
    history.losses[0] = Failover(BACKED_UP)
    history.watches[1].leaf_hashes = _watched(new)
    history.records = _published([*history.logs[0].events, *new.events[BACKED_UP - 3 :]])
    return history


def _watched(log):
    return [event.leaf_hash for event in log.events if event.type.startswith("session.")]


def _published(events):
    return [
        Record(0, offset, event.position - 1, event.position, event.leaf_hash, event.stream_id)
        for offset, event in enumerate(events)
    ]
