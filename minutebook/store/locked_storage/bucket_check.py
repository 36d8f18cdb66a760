"""The bucket's part in verifying a log: every checkpoint there must match the recomputed tree."""

from collections.abc import Mapping

from minutebook.domain import errors
from minutebook.store.database import Database, schema
from minutebook.store.locked_storage.comparison import Comparison
from minutebook.store.locked_storage.contents import Contents
from minutebook.store.proofs.reports import Report
from minutebook.store.recovery.lost_events import named
from minutebook.wire.notes import Checkpoint
from minutebook.wire.trust import Trust


class BucketCheck:
    def __init__(self, contents: Contents, database: Database, trust: Trust) -> None:
        self._bucket, self._trust, url = contents.bucket, trust, contents.bucket.url
        if contents.is_of_another_log(schema.origin(database)):
            raise errors.VerificationFailed.at(1, f"the log is not the one that {url} has")
        self._comparison = Comparison(contents, database)
        self._newest = self._comparison.newest(trust.log_keys)
        self._given_up = self._comparison.given_up()
        if not (self._newest or self._given_up):
            raise errors.CheckpointUntrusted(
                f"{url} holds no checkpoint of this log. Check the address, or run "
                "'minutebook audit checkpoint' to write one.",
                problem="is not in the bucket",
            )
        self.sizes = {it.checkpoint.size for it in self._comparison.binding}

    def checkpoints(self) -> list[Checkpoint]:
        """The newest checkpoint. Raises unless a key that the verifier trusts has signed it."""
        try:
            return [self._trust.read(self._newest[1]).checkpoint] if self._newest else []
        except errors.CheckpointUntrusted as error:
            problem = f"in {self._bucket.url} {error.details['problem']}"
            raise errors.CheckpointUntrusted(problem=problem) from None

    def conclude(self, roots: Mapping[int, bytes]) -> Report:
        """`roots` has the recomputed root for each of `sizes` that the log reaches."""
        url, lost = self._bucket.url, self._given_up
        unsigned = self._comparison.check(self._comparison.binding, roots, self._trust.log_keys)
        size = self._newest[0].checkpoint.size if self._newest else 0
        if positions := [it.position for it in self._comparison.lost_entries(size)]:
            problem = f"the ledger in {url} has events that the log has lost"
            raise errors.VerificationFailed.at(min(positions), problem, max(positions))
        until, sentences, caveats = None, [], []
        if self._newest:
            until = self._bucket.locked_until(self._newest[0].stored)
            locked = f", which is locked until {until:%Y-%m-%d}" if until else ""
            sentences.append(
                f"The log matches the checkpoints in {url}, up to size {size:,}{locked}."
            )
            if not until:
                caveats.append(
                    f"The newest checkpoint in {url} is not locked in compliance mode, or these "
                    "credentials may not see its lock. Later checkpoints may have been removed."
                )
        if lost:
            caveats.append(
                f"{url} has checkpoints that a restore or a recovery gave up. The events that were "
                f"first at {named(lost[0], lost[-1])} may be lost or changed."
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
