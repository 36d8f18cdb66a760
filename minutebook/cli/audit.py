"""`minutebook audit`: checkpoints, verification and bundles."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from minutebook.cli import anchors, bundles, signing_keys
from minutebook.cli.common import client, group, options
from minutebook.cli.operations.backups import WithoutBucket
from minutebook.cli.operations.status import show_progress, store_settings
from minutebook.cli.output import terminal
from minutebook.cli.output.terminal import counted
from minutebook.cli.trust_options import trust_of, unwrapped, with_trust
from minutebook.cli.verification_failures import failure_as_json
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.host.settings import Settings
    from minutebook.store.database import Database
    from minutebook.store.proofs.checkpoints import Folder
    from minutebook.wire.notes import PublicKey
    from minutebook.wire.trust import Trust, Verdict

app = group("Prove that the record is unaltered.")

_NO_CHECKPOINT = (
    "No checkpoint was checked, so this shows only that the log is consistent with its own "
    "hashes. The log could still have been rewritten or truncated."
)
_FOLDERS_CHECKPOINTS = (
    "These checkpoints came from the server's own folder. Anyone who can change both that folder "
    "and the log could rewrite the log undetected. Keep a checkpoint elsewhere, and pass it with "
    "--checkpoint."
)
_SERVERS_KEY = (
    "The public key came from the server, so it proves nothing if the server is compromised. Pass "
    "your own copy with --key."
)


@app.command()
def checkpoint(
    timestamp: Annotated[
        Path | None, Option(metavar="FILE", help="Also write its RFC 3161 timestamp to this file.")
    ] = None,
) -> None:
    """Print a signed checkpoint. Keep it where the log's administrators cannot alter it."""
    with client() as book:
        signed = book.checkpoint()
    if signed.missing_anchors:
        terminal.complain(
            f"The checkpoint has not been accepted by {', '.join(signed.missing_anchors)}; "
            "'minutebook audit anchors' says why."
        )
    if timestamp:
        if not signed.timestamp:
            raise errors.Unavailable(
                "The checkpoint has no timestamp. The server needs timestamp_url, and "
                "'minutebook audit anchors' shows the authority's state."
            )
        timestamp.write_bytes(signed.timestamp)
    if options.json:
        return terminal.print_json(signed)
    terminal.write([signed.note.encode()])
    if signed.unsigned_events:
        terminal.complain(
            f"The checkpoint does not cover the last {counted(signed.unsigned_events, 'event')}."
        )
    if sum(it.last + 1 - it.first for it in signed.rehashed) < signed.size:
        spans = " and ".join(f"{it.first:,} to {it.last:,}" for it in signed.rehashed)
        terminal.complain(
            f"{f'Only positions {spans} were' if spans else 'No event was'} rehashed for this "
            "checkpoint. To check every event, run 'minutebook audit verify'."
        )


app.command()(signing_keys.key)
app.command()(signing_keys.rotate_key)
app.command()(anchors.anchors)
app.command()(anchors.witnesses)


@app.command()
@with_trust
def verify(
    context: Context,
    files: Annotated[
        list[Path] | None,
        Option(
            "--checkpoint",
            metavar="FILE",
            help="A checkpoint to check against; give any number. The default is the server's.",
        ),
    ] = None,
    offline: Annotated[
        bool, Option("--offline", help="Do not ask the witnesses for their newest checkpoint.")
    ] = False,
    bucket: Annotated[
        str | None,
        Option(metavar="s3://BUCKET/PATH", help="A bucket to read instead of checkpoint_bucket."),
    ] = None,
    without_bucket: WithoutBucket = False,
) -> None:
    """Rehash the whole log and check it against checkpoints. It reads the database directly."""
    import asyncio

    from minutebook.host.startup.buckets import bucket_contents
    from minutebook.host.startup.signing import checkpoint_folder
    from minutebook.host.store import log_database
    from minutebook.store.database import schema
    from minutebook.store.locked_storage.bucket_check import BucketCheck
    from minutebook.store.proofs import handovers, refusals
    from minutebook.store.proofs.checkpoints import read_note
    from minutebook.store.proofs.log_verification import Verification
    from minutebook.store.proofs.time_check import TimeCheck
    from minutebook.store.proofs.witness_check import WitnessCheck

    if bucket is not None and without_bucket:
        raise errors.InvalidArgument("Give either --bucket or --without-bucket.")
    settings = store_settings()
    folder = checkpoint_folder(settings)
    with failure_as_json(), closing(log_database(settings)) as database:
        schema.require_log(database)
        notes = [(file, read_note(file)) for file in files] if files else list(folder.notes())
        contents = None if without_bucket else bucket_contents(settings, bucket)
        locked_key = contents.public_key if contents else None
        trust = trust_of(
            context, lambda: [locked_key] if locked_key else _servers_key(folder, database)
        )
        trust = replace(trust, handovers=handovers.recorded(database))
        locked = BucketCheck(contents, database, trust) if contents else None
        in_files = [(file, _verified(file, note, trust).checkpoint) for file, note in notes]
        signed_by_log = [it for _, it in in_files] + (locked.checkpoints() if locked else [])
        times = TimeCheck(database, trust, in_files, contents) if trust.timestamp_roots else None
        witnesses = None
        if trust.policy.needs_witnesses:
            own = [unwrapped(note, "note") for _, note in notes] if files else []
            witnesses = WitnessCheck(database, folder, trust, own)
            if not offline:
                asyncio.run(witnesses.ask_witnesses())
            signed_by_log += witnesses.checkpoints()
        sizes = [size for it in (locked, times) if it for size in it.sizes]
        in_folder = [] if files else [it for _, it in in_files]
        check = Verification(database, signed_by_log, sizes=sizes, servers_own=in_folder)
        show_progress("events", check.run())
        reports = [it.conclude(check.roots) for it in (locked, times) if it]
        _refuse_if_gone_back(settings, database)
        refusal = _mended_refusal(settings, database, check.signed)
        earlier_refusals = refusals.ended(database)
        witnessed = witnesses.conclude(check.tree.size) if witnesses else None
    events, signed = check.tree.size, check.signed
    caveats = [] if files or locked else [_FOLDERS_CHECKPOINTS if notes else _NO_CHECKPOINT]
    if witnessed:
        caveats = witnessed.caveats
    if signed_by_log and not (context.params["keys"] or trust.policy.logs):
        caveats.append(_SERVERS_KEY)
    if check.last_erasure > signed:
        caveats.append(f"No checkpoint covers the erasure at position {check.last_erasure:,} yet.")
    if check.epochs > 1:
        caveats.append(
            f"The log was restored or recovered {counted(check.epochs - 1, 'time')}. To see what "
            "was lost, read its log.restored and log.recovered events."
        )
    if check.unchecked_blobs:
        caveats.append(
            f"Blobs that could not be checked: {check.unchecked_blobs:,}. Release 0.1.0 stored "
            "them. They are present, but the log has no digest of their bytes."
        )
    if earlier_refusals:
        first = earlier_refusals[-1].first
        caveats.append(
            f"The signer has refused this log {counted(len(earlier_refusals), 'time')}"
            f"{f', most recently at position {first:,}' if first else ''}, and went on once it "
            "verified again. To see when, read its signing.resumed events."
        )
    if refusal:
        caveats.append(
            "The signer had refused this log, which now verifies. To have it sign again, run "
            f"'minutebook audit checkpoint'. It said: {refusal}"
        )
    tail = f"positions {signed + 1:,} to {events:,}" if events > signed else "none"
    lines = [
        f"Verified {counted(events, 'event')} against "
        f"{counted(len(check.checkpoints), 'checkpoint')}.",
        f"Unsigned tail: {tail}.",
    ]
    if check.erased:
        lines.append(
            f"Recorded erasures explain the missing content of {counted(check.erased, 'event')}."
        )
    row: dict[str, object] = {"ok": True, "events": events, "checkpoints": len(check.checkpoints)}
    row |= {"signed": signed, "unsigned_events": events - signed, "erased_contents": check.erased}
    row["unchecked_blobs"] = check.unchecked_blobs
    if witnessed:
        lines += witnessed.verdict.sentences()
        row |= {"witnessed": witnessed.verdict.checkpoint.size, "newest": witnessed.is_newest}
        row |= witnessed.verdict.as_json()
    for report in reports:
        lines, caveats, row = lines + report.sentences, caveats + report.caveats, row | report.facts
    terminal.report({**row, "caveats": caveats}, "\n".join(lines + caveats))


app.command()(bundles.bundle)
app.command()(bundles.verify_bundle)
app.command()(bundles.show_bundle)


def _refuse_if_gone_back(settings: "Settings", database: "Database") -> None:
    """Raise if the log is known to have lost events.

    Verification alone would miss the loss of events that no checkpoint covers.
    """
    from minutebook.host.operations import recovery
    from minutebook.store.database import schema

    if schema.is_current(database) and (
        loss := recovery.known_loss(settings, database, thorough=False)
    ):
        raise errors.LogWentBack(
            f"{recovery.describe(database, loss)} The log does not record this loss yet; "
            "see 'minutebook store recover'."
        )


def _mended_refusal(settings: "Settings", database: "Database", signed: int) -> str | None:
    """The signer's refusal, if any. Raises it unless the positions up to `signed` disprove it."""
    from minutebook.host.startup.signing import own_folder
    from minutebook.store.proofs import refusals

    refusal = refusals.standing(database, own_folder(settings, database))
    if refusal and int(refusal.details.get("last", 0)) > signed:
        raise errors.SigningRefused(
            f"{refusal} This check passed only because its checkpoints end at position {signed:,}. "
            "If the rows have been put back, run 'minutebook audit checkpoint' first.",
            **refusal.details,
        )
    return str(refusal) if refusal else None


def _servers_key(folder: "Folder", database: "Database") -> list["PublicKey"]:
    from minutebook.wire.notes import PublicKey

    if text := folder.public_key():
        return [PublicKey.parse(text)]
    with database.peek() as tx:
        return [PublicKey.parse(text) for (text,) in tx.execute("SELECT public_key FROM signer")]


def _verified(file: Path, note: str, trust: "Trust") -> "Verdict":
    if not trust.log_keys:
        raise errors.CheckpointUntrusted(problem="has no public key here; pass one with --key")
    try:
        return trust.read(unwrapped(note, "note"))
    except errors.CheckpointUntrusted as error:
        problem = f"in {file} {error.details['problem']}"
        raise errors.CheckpointUntrusted(problem=problem) from None
