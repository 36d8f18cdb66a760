"""Sessions that spend, and a slow, obvious account of what they spent."""

from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal

from tests.projections.entries import assistant, call, chunk, end, result

TOKENS = (
    *("input_tokens", "output_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens", "reasoning_tokens"),
)
COUNTS = ("runs", "failed_runs", "tool_calls", "failed_tool_calls", "doubtful_copies")
PRICED = ("spend_usd", "cache_saved_usd", "unpriced_tokens", "unpriced_models")
"""The fields of a usage row that depend on prices, and so do not follow from the events alone."""


def on(day, entry):
    return entry | {"occurred_at": datetime(2026, 3, day, 12, tzinfo=UTC)}


def repeat_a_deleted_call(book):
    """Adds one to the `doubtful_copies`."""
    for _ in range(2):
        session_id = book.create_session().id
        book.append(session_id, call("call_Xk7Qm2Vb9Zr4Tn6Wp8"))
        book.delete_session(session_id)


def report(response_id="", model="", inherited=False, **usage):
    fields = {"response_id": response_id, "model": model, "inherited": inherited}
    return {"type": "usage", "usage": usage, **fields}


def run(model=""):
    return {"type": "run_start", "model": model}


def ended(outcome):
    return {"type": "run_end", "outcome": outcome}


def fail_unstarted(book, session):
    book.prompt(session, "Go", harness="pi")
    book.finish_turn(session, book.claim_run("runner", ["pi"]).lease, "failed")


def every_event(book):
    events, cursor = [], None
    while (page := book.read_log(after=cursor, page_size=1000)).events:
        events, cursor = events + page.events, page.cursor
    return events


def spend(book, random, steps):
    """Reports, corrections, copies, runs, tools and forks, in several sessions and on any day."""
    choice, sessions = random.choice, []
    for step in range(steps):
        model = choice(["", "", "small", "large"])
        if not sessions or random.random() < 0.08:
            about = {"project": choice(["shop", "bank", None]), "harness": choice(["pi", None])}
            sessions.append(book.create_session(model=model, **about).id)
        session = choice(sessions)
        if random.random() < 0.05:
            sessions.append(book.fork_session(session).id)
        usage = {name: random.randrange(10 ** choice([1, 4, 9])) for name in TOKENS}
        usage["cost_usd"] = random.randrange(10**10) / 10**9
        some = dict(random.sample(sorted(usage.items()), random.randint(1, 4)))
        some["unreported_responses"] = step % 3
        copy = choice([{}, {}, {}, {"inherited": True}, {"visibility": "context"}])
        running = book.get_session(session).run_id
        entries = choice(
            [
                [report(choice(["", *"abcdef"]), model, random.random() < 0.1, **some)],
                [report(f"{session}-{choice('ab')}", model, **some)],
                [call(f"c{step % 3}", name=choice(["bash", "read"])) | {"model": model} | copy],
                [result(f"c{step % 3}", failed=random.random() < 0.6) | copy],
                [assistant("Done", model=model) | copy],
                [chunk("Hi", f"out-{step}", model=model), end(f"out-{step}")],
                [ended(choice(["completed", "failed", "failed"])) if running else run(model)],
            ]
        )
        if not running and step % 25 == 0:
            fail_unstarted(book, session)
        book.append(session, [on(random.randint(1, 4), entry) for entry in entries])
    return sessions


def expected(events, by):
    """Keeps each response's latest usage instead of adding differences, and sums at the end."""
    items, about, origins = [], {}, {}
    for event in events:
        facts, kind = event.facts, event.type.removeprefix("session.")
        if kind == "created":
            about[event.stream_id] = {name: facts.get(name) for name in ("project", "harness")}
        if facts.get("inherited") or facts.get("visibility") == "context":
            continue
        session = about.get(event.stream_id, {})
        if facts.get("model") and kind != "usage_corrected":
            session["model"] = facts["model"]
        day = min(event.occurred_at, event.recorded_at).date()
        here = session | {"owner": event.owner, "session": event.stream_id}
        here |= {"day": day.isoformat(), "week": f"{day:%G-W%V}", "month": f"{day:%Y-%m}"}
        origin = event.stream_id, facts.get("response") or facts.get("run_id")
        if kind in ("usage_recorded", "run_started"):
            origins[origin] = here | facts.get("usage", {"runs": 1})
            items.append(origins[origin])
        elif kind == "usage_corrected":
            origins[origin].update(facts["usage"])
        elif facts.get("outcome") == "failed" and origin not in origins:
            items.append(here | {"runs": 1, "failed_runs": 1})
        elif facts.get("outcome") == "failed":
            origins[origin]["failed_runs"] = 1
        for used in facts.get("calls", ()):
            items.append(here | {"tool": used.get("tool"), "tool_calls": 1})
        for used in facts.get("results", ()):
            if used["failed"]:
                items.append(here | {"tool": used.get("tool"), "failed_tool_calls": 1})
    groups = defaultdict(list)
    for item in items:
        groups[tuple(item.get(name) for name in by)].append(item)
    keys = sorted(groups, key=lambda key: [name or "" for name in key])
    return [dict(zip(by, key, strict=True)) | _summed(groups[key]) for key in keys]


def _summed(items):
    counts = (*COUNTS, "unreported_responses")
    sums = {name: sum(item.get(name, 0) for item in items) for name in counts}
    for name in (*TOKENS, "cost_usd"):
        amounts = [Decimal(str(item[name])) for item in items if name in item]
        sums[name] = (int if name in TOKENS else float)(sum(amounts)) if amounts else None
    return sums
