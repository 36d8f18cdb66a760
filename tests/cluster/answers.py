"""Everything that a store answers, without what differs from one import to the next."""

import json
import re

from tests.http.web import Web

VIEWS = ("transcript", "branch", "context")
BUNDLED_QUERIES = ("the", "rounding", "refunds.py", "index")
QUERIES = (*BUNDLED_QUERIES, "error", "test file", "main.py", "pomodoro timer", "ファイル", "=>")
_OF_THE_RECORDING = {"position", "created_at", "updated_at", "occurred_at", "owner"}


def answers(book):
    """Sessions are named by where they came from, since each store mints ids of its own."""
    rows = list(book.sessions(archived="include"))
    names = {
        row.id: f"{row.harness}/{row.harness_session_id}/{row.kind}/{row.title}" for row in rows
    }
    assert len(set(names.values())) == len(rows)
    by_prefix = {id_[:8]: name for id_, name in names.items()}

    def plain(model):
        text = model.model_dump_json(exclude=_OF_THE_RECORDING)
        text = re.sub(
            r'"(?:run-)?([0-9a-f]{8})((?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(-\d+))"',
            lambda m: json.dumps(by_prefix[m[1]] + (m[3] or "")) if m[1] in by_prefix else m[0],
            text,
        )
        return json.loads(re.sub(r'"!?#[0-9a-f]{32}"', '"an alias"', text))

    found = {names[row.id]: plain(row) for row in rows}
    for row in rows:
        for view in VIEWS:
            found[names[row.id], view] = list(map(plain, book.transcript(row.id, view=view)))
    for query in QUERIES:
        found["search", query] = sorted(map(plain, book.search(query)), key=json.dumps)
    found["actions"] = sorted(map(plain, book.actions()), key=json.dumps)
    found["usage"] = sorted(map(plain, book.usage(by=["harness", "model", "tool"])), key=json.dumps)
    return found


def fetch(node, path):
    with Web(node) as web:
        return (page := web.get(path)).status_code, page.text


def metric(node, name):
    lines = fetch(node, "/metrics")[1].splitlines()
    [value] = [line.split()[-1] for line in lines if line.startswith(f"minutebook_{name} ")]
    return float(value)
