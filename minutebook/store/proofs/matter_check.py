"""Verifies an exported legal matter using only public keys: no database, server or master key."""

from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import orjson
from pydantic import ValidationError

from minutebook.api.access import OVERSEERS
from minutebook.api.matter_files import BUNDLES, MANIFEST, SIGNATURE, Manifest, files_in, sha256_of
from minutebook.api.matters import MatterSignature
from minutebook.domain import errors, limits
from minutebook.domain.privacy.matters import MatterExported
from minutebook.domain.values import from_micros
from minutebook.store.proofs.bundle_check import check_bundle
from minutebook.wire.notes import PublicKey
from minutebook.wire.trust import Trust, Verdict

_LISTED_PROBLEMS = 10


class CheckedMatter(NamedTuple):
    manifest: Manifest
    signed_at: datetime
    role: str
    """The role that the exporter had."""
    bundles: int
    verdict: Verdict
    """Of the checkpoint that signs the manifest. Its time is true of every bundle."""


def check_matter(folder: Path, trust: Trust | list[PublicKey]) -> CheckedMatter:
    """Raises unless the folder has exactly the files that were signed, and each bundle holds."""
    present = set(files_in(folder))
    for name in (MANIFEST, SIGNATURE):
        if name not in present or not _is_plain_file(folder / name):
            raise _failure([f"{name} is missing"])
        if (folder / name).stat().st_size > limits.MANIFEST_BYTES.value:
            raise _failure([f"{name} was changed"])
    manifest, signed_at, role, verdict = _signed_manifest(folder, Trust.of(trust))
    listed = manifest.files
    problems = [f"{name} is missing" for name in sorted(listed.keys() - present)]
    # Only paths that are in the folder are opened, so a manifest cannot lead outside it.
    for name in sorted(present - {MANIFEST, SIGNATURE}):
        if name not in listed:
            problems.append(f"{name} was added")
        elif not _is_plain_file(folder / name) or sha256_of(folder / name) != listed[name]:
            problems.append(f"{name} was changed")
    if problems:
        raise _failure(problems)
    bundles = [name for name in listed if name.startswith(f"{BUNDLES}/")]
    for name in bundles:
        with (folder / name).open("rb") as file:
            try:
                proven = check_bundle(file, trust)
            except errors.VerificationFailed as error:
                raise _failure([f"in {name}, {error.details['problem']}"]) from None
        verdict = verdict.with_times_of(proven.verdict)
        if Path(name).stem != proven.statement.session_id:
            raise _failure([f"{name} is the bundle of another session"])
        # Every member can have a manifest signed, since each may export their own sessions.
        if role not in OVERSEERS and proven.owner != manifest.exported_by:
            raise _failure([f"{MANIFEST} was signed for a {role} who may not export {name}"])
    return CheckedMatter(manifest, signed_at, role, len(bundles), verdict)


def _signed_manifest(folder: Path, trust: Trust) -> tuple[Manifest, datetime, str, Verdict]:
    try:
        signature = MatterSignature.model_validate_json((folder / SIGNATURE).read_bytes())
    except ValidationError:
        raise _failure([f"{SIGNATURE} was changed"]) from None
    verdict = trust.check(signature.checkpoint)
    try:
        signature.event.verify(verdict.checkpoint)
    except errors.VerificationFailed:
        raise _failure([f"{SIGNATURE} was changed"]) from None
    header, data = orjson.loads(signature.event.envelope), (folder / MANIFEST).read_bytes()
    if header["type"] != MatterExported.type:
        raise _failure([f"{SIGNATURE} does not sign a matter"])
    if header["facts"]["manifest_sha256"] != sha256(data).hexdigest():
        raise _failure([f"{MANIFEST} was changed"])
    try:
        manifest = Manifest.model_validate_json(data)
    except ValidationError:
        raise _failure([f"{MANIFEST} is not in a format that this release knows"]) from None
    if manifest.exported_by != header["actor"]:
        raise _failure([f"{MANIFEST} was signed for someone other than its exporter"])
    signed_at = from_micros(signature.event.recorded_micros)
    return manifest, signed_at, header["facts"]["role"], verdict


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _failure(problems: list[str]) -> errors.VerificationFailed:
    problem = "; ".join(problems[:_LISTED_PROBLEMS])
    if more := len(problems[_LISTED_PROBLEMS:]):
        problem += f"; and there are {more:,} more differences"
    message = f"The folder is not the matter that was signed: {problem}."
    return errors.VerificationFailed(message, problem=problem)
