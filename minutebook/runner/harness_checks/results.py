"""Stores each harness's latest check result in a file, and tells whether a pass is still valid."""

import hashlib
import json
import os
import secrets
import shlex
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from minutebook.runner.harness_checks.suite import SUITE_HASH, Report
from minutebook.runner.settings import HarnessSettings

FOLDER = "harness-checks"
_DIGEST_ROUNDS = 20_000


class Record(BaseModel):
    """A stored check result. It holds the agent's name and version, but no output or settings."""

    harness: str
    agent: str
    passed: bool
    rules: dict[str, str]
    checked_at: datetime
    suite_hash: str
    salt: str
    settings_digest: str


def record(home: Path, name: str, settings: HarnessSettings, report: Report) -> Record:
    """Replace the harness's stored result, so that a failure cancels an earlier pass."""
    salt = secrets.token_hex(16)
    result = Record(
        harness=name,
        agent=report.agent,
        passed=not report.failures,
        rules={outcome.rule: outcome.status for outcome in report.outcomes},
        checked_at=datetime.now(UTC),
        suite_hash=SUITE_HASH,
        salt=salt,
        settings_digest=_digest(settings, report.agent, salt),
    )
    path = _path(home, name)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            print(result.model_dump_json(indent=1), file=file, flush=True)
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    return result


def why_unproven(home: Path, name: str, settings: HarnessSettings, agent: str) -> str | None:
    """Return why the harness lacks a valid pass, or None if it has one. Never raises."""
    if reason := _reason(_path(home, name), settings, agent):
        return f"{reason}; run 'minutebook harnesses check {shlex.quote(name)}' on its runner."
    return None


def _reason(path: Path, settings: HarnessSettings, agent: str) -> str | None:
    try:
        last = Record.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return "The harness has not been checked"
    except (OSError, ValidationError):
        return "The record of the harness's check cannot be read"
    if not last.passed:
        return "The harness failed its last check"
    if last.suite_hash != SUITE_HASH:
        return "The harness suite has changed since the last check"
    if last.agent != agent:
        return "The agent's name or version has changed since the last check"
    if last.settings_digest != _digest(settings, agent, last.salt):
        return "The harness's settings have changed since the last check"
    return None


def _digest(settings: HarnessSettings, agent: str, salt: str) -> str:
    """Hash the settings slowly and with a salt, since `command` and `set_env` may hold secrets.

    Defaults are left out, so that a release which adds a setting invalidates no pass.
    """
    given = settings.model_dump(mode="json", exclude={"concurrency"}, exclude_defaults=True)
    plain = json.dumps([given, agent], sort_keys=True).encode()
    return hashlib.pbkdf2_hmac("sha256", plain, salt.encode(), _DIGEST_ROUNDS).hex()


def _path(home: Path, name: str) -> Path:
    return home / FOLDER / f"{quote(name, safe='')}.json"
