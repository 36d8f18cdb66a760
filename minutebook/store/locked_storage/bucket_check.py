"""The bucket's part in verifying a log: every checkpoint there must match the recomputed tree."""

from collections.abc import Mapping

from minutebook.domain import errors
from minutebook.store.database import Database, schema
from minutebook.store.locked_storage.comparison import Comparison
from minutebook.store.locked_storage.contents import Contents
from minutebook.store.proofs.epochs import checked_epochs
from minutebook.store.proofs.reports import Report
from minutebook.store.recovery.lost_events import named
from minutebook.wire.notes import Checkpoint
from minutebook.wire.trust import Trust


class BucketCheck:
    def __init__(self, contents: Contents, database: Database, trust: Trust) -> None:
        self._bucket, self._trust, url = contents.bucket, trust, contents.bucket.url
        if contents.is_of_another_log(schema.origin(database)):
            raise errors.VerificationFailed.at(1, f"the log is not the one that {url} has")
        checked_epochs(database, trust)
        self._comparison = Comparison(contents, database, trust.log_keys)
        if not (newest := self._comparison.newest()):
            raise errors.CheckpointUntrusted(
                f"{url} holds no checkpoint of this log that is still in force. Check the address, "
                "or run 'minutebook audit checkpoint' to write one.",
                problem="is not in the bucket",
            )
        self._newest, self._note = newest
        self.sizes = {it.checkpoint.size for it in self._comparison.binding}

    def checkpoints(self) -> list[Checkpoint]:
        """The newest checkpoint. Raises unless a key that the verifier trusts has signed it."""
        try:
            return [self._trust.read(self._note).checkpoint]
        except errors.CheckpointUntrusted as error:
            problem = f"in {self._bucket.url} {error.details['problem']}"
            raise errors.CheckpointUntrusted(problem=problem) from None

    def conclude(self, roots: Mapping[int, bytes]) -> Report:
        """`roots` has the recomputed root for each of `sizes` that the log reaches."""
        url, size = self._bucket.url, self._newest.checkpoint.size
        unsigned = self._comparison.check(self._comparison.binding, roots)
        if lost := self._comparison.given_up(roots, size):
            self._require_accepted(lost)
        until, caveats = self._bucket.locked_until(self._newest.stored), []
        locked = f", which is locked until {until:%Y-%m-%d}" if until else ""
        sentences = [f"The log matches the checkpoints in {url}, up to size {size:,}{locked}."]
        if not until:
            caveats.append(
                f"The newest checkpoint in {url} is not locked in compliance mode, or these "
                "credentials may not see its lock. Later checkpoints may have been removed."
            )
        if lost:
            caveats.append(
                f"You have accepted a restore or a recovery that gave up events which {url} knows "
                f"of. Those that were first at {named(lost[0], lost[-1])} may be lost or changed."
            )
        if unsigned:
            caveats.append(f"Objects in {url} that the log's key did not sign: {unsigned:,}.")
        facts = {
            "url": url,
            "size": size,
            "locked_until": until and until.isoformat(),
            "given_up": {"first": lost[0], "last": lost[-1]} if lost else None,
        }
        return Report(sentences, caveats, {"bucket": facts})

    def _require_accepted(self, lost: range) -> None:
        """An operator can record a restore at will, so only the verifier can excuse a loss."""
        origin, size, _ = self._newest.checkpoint
        # Until a locked checkpoint covers the restore, the operator could move it further back.
        if size < self._comparison.restarts[-1].position:
            advice = "The bucket has no checkpoint since then; run 'minutebook audit checkpoint'"
        elif not self._trust.accepts(origin):
            advice = self._trust.how_to_accept(origin)
        else:
            return
        problem = f"a restore or a recovery gave up events that {self._bucket.url} knows of"
        raise errors.VerificationFailed.at(lost[0], f"{problem}. {advice}", lost[-1])
