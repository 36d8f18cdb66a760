"""`minutebook export --matter` and `minutebook audit verify-matter`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from minutebook.cli.common import client, resolve_owner
from minutebook.cli.output import terminal
from minutebook.cli.output.terminal import counted
from minutebook.cli.privacy.erasure import exact_labels
from minutebook.cli.trust_options import trust_of, with_trust
from minutebook.cli.verification_failures import failure_as_json
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.api.matter_files import Manifest

_LISTED_IDS = 5


@dataclass
class MatterOptions:
    matter: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Write a legal matter into this new or empty folder."),
    ] = None
    person: Annotated[
        list[str] | None,
        Option(metavar="WHO", help="With --matter: this person's sessions. May be repeated."),
    ] = None
    label: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="With --matter: sessions that have all of these labels."),
    ] = None
    former_labels: Annotated[
        bool, Option("--former-labels", help="With --label: also sessions that once had them.")
    ] = False
    search: Annotated[
        str | None, Option(metavar="WORDS", help="With --matter: sessions that have these words.")
    ] = None
    since: Annotated[
        str | None, Option(metavar="TIME", help="With --matter: messages from this date or time.")
    ] = None
    until: Annotated[
        str | None, Option(metavar="TIME", help="With --matter: messages before this date or time.")
    ] = None
    timezone: Annotated[
        str | None,
        Option(metavar="ZONE", help="With --matter: the zone of dates and pages (default UTC)."),
    ] = None


def export(folder: Path, given: MatterOptions, owner: str | None) -> None:
    from rich.progress import Progress

    # An unset shell variable must not widen the matter.
    if any(it is not None and not it.strip() for it in (given.search, owner)):
        raise errors.InvalidArgument("--search and --owner cannot be empty.")
    labels, console = exact_labels(given.label), terminal.console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    with client() as book, bar:
        task = bar.add_task("Exporting sessions", total=None)
        manifest, left_out = book.export_matter(
            folder,
            people=[resolve_owner(book, who) or "" for who in given.person or ()],
            labels=labels,
            former_labels=given.former_labels,
            text=given.search or "",
            since=given.since,
            until=given.until,
            timezone="UTC" if given.timezone is None else given.timezone,
            owner=resolve_owner(book, owner),
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    lines = [f"Exported {_contents(manifest)}.", *_dates(manifest)]
    if not manifest.totals.sessions:
        lines.append("No session meets every criterion. Check their spelling, and a label's case.")
    if unanchored := manifest.totals.unanchored_bundles:
        lines.append(
            f"An anchor did not accept the checkpoint of {counted(unanchored, 'bundle')}, so a "
            "verifier may refuse the folder. 'minutebook audit anchors' says why."
        )
    if left_out:
        ids = ", ".join(it[: terminal.SHORT_ID] for it in left_out[:_LISTED_IDS])
        lines.append(
            f"Left out because the labels were replaced: {counted(len(left_out), 'session')}, such "
            f"as {ids}. --former-labels includes them."
        )
    lines.append(f"Open {folder / 'index.html'}. A later erasure will not reach this folder.")
    row = {"path": str(folder), "position": manifest.position, **manifest.totals.model_dump()}
    row["manifest_sha256"] = digest = _manifest_sha256(folder)
    lines.append(f"The manifest's SHA-256 is {digest}. Send it separately from the folder.")
    terminal.report(row | {"formerly_labelled": left_out}, "\n".join(lines))


@with_trust
def verify_matter(
    context: Context,
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A folder from 'export --matter'.")],
) -> None:
    """Check an exported matter with only the public key: its manifest, files and bundles."""
    from minutebook.store.proofs.matter_check import check_matter

    with failure_as_json():
        manifest, signed_at, role, bundles, verdict = check_matter(folder, trust_of(context))
    who, digest = terminal.cell(manifest.exported_by_name).plain, _manifest_sha256(folder)
    lines = [
        f"Verified {counted(len(manifest.files), 'file')} and the proofs in "
        f"{counted(bundles, 'bundle')}. No file was changed, removed or added.",
        f"The matter has {_contents(manifest)}.",
        f"It was signed at {signed_at:%Y-%m-%d %H:%M:%S} UTC for the {role} "
        f"{manifest.exported_by}, whom the manifest calls {who}.",
        f"The manifest's SHA-256 is {digest}. Compare it with the one that the exporter gave you.",
        *verdict.sentences(),
    ]
    row = {"ok": True, "files": len(manifest.files), "bundles": bundles, "role": role}
    row["manifest_sha256"] = digest
    row |= manifest.model_dump(include={"exported_by", "exported_by_name", "position"})
    row |= {"signed_at": signed_at.isoformat(), **manifest.totals.model_dump()}
    terminal.report(row | verdict.as_json(), "\n".join(lines))


def _manifest_sha256(folder: Path) -> str:
    from minutebook.api.matter_files import MANIFEST, sha256_of

    return sha256_of(folder / MANIFEST)


def _contents(manifest: "Manifest") -> str:
    totals = manifest.totals
    text = f"{counted(totals.sessions, 'session')} with {counted(totals.messages, 'message')}"
    text += f", and {totals.withheld_messages:,} withheld"
    if totals.destroyed_sessions:
        text += f"; {counted(totals.destroyed_sessions, 'deleted session')} could only be listed"
    return text


def _dates(manifest: "Manifest") -> list[str]:
    bounds = {"from": manifest.criteria.since, "before": manifest.criteria.until}
    said = [f"{word} {time.isoformat(' ', 'seconds')}" for word, time in bounds.items() if time]
    return [f"The messages are those {' and '.join(said)}."] if said else []
