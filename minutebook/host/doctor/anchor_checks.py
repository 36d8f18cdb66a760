"""The doctor's check of the anchors. It reads their stored states, and contacts none of them."""

from minutebook.api.anchors import AnchorStatus
from minutebook.domain import limits
from minutebook.host.doctor.findings import Finding, Findings
from minutebook.host.settings import Settings
from minutebook.host.startup.anchors import configured_anchors
from minutebook.store.database import Database
from minutebook.store.proofs import anchors

_NO_ANCHOR = (
    "No outside party is sent this log's checkpoints, so whoever holds the database, the "
    "checkpoint folder and the signing key can rewrite it. It lacks witnesses, which catch a "
    "rewrite, a cut or two histories (witness_policy_file); a timestamp authority, which proves "
    "when events existed (timestamp_url); and a locked bucket, which keeps checkpoints and the "
    "ledger from being removed (checkpoint_bucket)."
)


def examine_anchors(settings: Settings, database: Database) -> Findings:
    stored = {it.name: it for it in anchors.report(database).anchors}
    for anchor in configured_anchors(settings, database):
        stored.setdefault(
            anchor.name, AnchorStatus(name=anchor.name, kind=anchor.kind, state="waiting")
        )
    if not stored and settings.database_url:
        yield Finding("anchors", "warning", _NO_ANCHOR)
    idle = {
        row.name
        for row in anchors.rows(database)
        if row.seconds_since_tried > 2 * max(settings.checkpoint_seconds, 30)
    }
    for status in stored.values():
        yield _finding(status, is_idle=status.name in idle)


def _finding(status: AnchorStatus, *, is_idle: bool) -> Finding:
    kind, name = status.kind, status.name
    if status.state == "refused":
        return Finding(kind, "failed", f"{name} refuses the log's checkpoints. {status.problem}")
    if status.state == "away":
        again = f"A server tries again every {limits.ANCHOR_RETRY_SECONDS.value} seconds."
        return Finding(kind, "warning", f"{name} is away. {status.problem} {again}")
    if status.state == "waiting" or (status.lag_events and is_idle):
        advice = "Start a process with the jobs role, or run 'minutebook audit checkpoint'."
        return Finding(kind, "warning", f"{name} has not been sent the last checkpoint. {advice}")
    when = f"{status.accepted_at:%Y-%m-%d %H:%M:%S} UTC"
    return Finding(kind, "ok", f"{name} accepted the checkpoint of size {status.size:,} at {when}.")
