"""Imports files with the real code of release 0.1.0, and compares stores."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from minutebook.api.usage import DIMENSIONS
from tests.importers.desk import ROOT

COMMIT = "55f263d"
_IMPORT = """
import json, os, sys
from minutebook.cli.main import main

for environment, *arguments in json.loads(sys.argv.pop()):
    os.environ.update(environment)
    sys.argv[1:] = arguments
    try:
        main()
    except SystemExit as ended:
        assert not ended.code, arguments
"""
_NOT_COMPARED = {"id", "owner", "version", "parent_id", "relation", "kind", "actions"}


def unpack(folder):
    archive = subprocess.run(
        ["git", "archive", COMMIT, "minutebook"], cwd=ROOT, capture_output=True, check=False
    )
    if archive.returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"This checkout lacks the commit {COMMIT}. Run `git fetch --unshallow`.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def run(release, *commands):
    """Each command is a dict of environment variables, followed by its arguments."""
    subprocess.run(
        [sys.executable, "-c", _IMPORT, json.dumps(commands, default=str)],
        cwd=release,
        env=os.environ | {"PYTHONPATH": str(release)},
        stdout=subprocess.DEVNULL,
        check=True,
    )


def reparse_all(book, **options):
    rows = sorted(book.sessions(), key=lambda row: (row.created_at, row.updated_at))
    return [book.reparse_session(row.id, **options) for row in rows]


def state_of(book, words=()):
    """Everything that must be the same after a reparse as after a new import."""
    by = [it for it in DIMENSIONS if it not in ("owner", "session")]
    sessions, names = {}, {}
    for row in book.sessions():
        sources = [Path(it.path).name for it in book.sources(row.id) if not it.side_file]
        names[row.id] = name = f"{row.harness_session_id} {sources} {row.spawn_call_id}"
        sessions[name] = row.model_dump(exclude=_NOT_COMPARED) | {"is_copy": row.relation == "copy"}
        for view in ("transcript", "branch", "context"):
            sessions[name][view] = _messages(book, row.id, view)
    return {
        "usage": [row.model_dump(exclude={"owner"}) for row in book.usage(by=by)],
        "hits": {word: sorted(names[it.session_id] for it in book.search(word)) for word in words},
        **sessions,
    }


def _messages(book, session_id, view):
    numbers = {it.id: number for number, it in enumerate(book.transcript(session_id))}
    stored = {"id", "parent_id", "session_id", "version", "position", "run_id"}
    return [
        message.model_dump(exclude=stored) | {"parent": numbers.get(message.parent_id)}
        for message in book.transcript(session_id, view=view)
    ]
