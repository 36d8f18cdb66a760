"""Every way in which a call can fail. Callers branch on `code`, so codes never change."""

from typing import ClassVar


class MinutebookError(Exception):
    """A call failed. `details` holds the values in the message, and never any content."""

    code: str = "internal"
    template: ClassVar[str] = "The server failed unexpectedly; its log has the cause."

    def __init__(self, message: str | None = None, **details: object) -> None:
        super().__init__(message or self.template.format(**details))
        self.details = {name: str(value) for name, value in details.items()}


class InvalidArgument(MinutebookError):
    """A field is missing, of the wrong type or contradicts another."""

    code = "invalid_argument"


class LimitExceeded(MinutebookError):
    """The input exceeds a documented limit, which `details["limit"]` names."""

    code = "limit_exceeded"
    template = "The limit {limit} is {maximum}, and this input has {actual}."


class Unauthenticated(MinutebookError):
    """The bearer token is missing, wrong, expired or revoked."""

    code = "unauthenticated"
    template = (
        "The token is missing or wrong. Run 'minutebook login', set MINUTEBOOK_TOKEN, or send "
        "'authorization: Bearer TOKEN'. An admin issues one with 'minutebook tokens create'; the "
        "operator's own is in the server's server.json."
    )


class PermissionDenied(MinutebookError):
    """The caller's role does not allow the call. This never reveals whether something exists."""

    code = "permission_denied"
    template = "The role {role} may not make this {method} call."


class RateLimited(MinutebookError):
    """The caller or the gateway has exceeded the rate limit that `details["limit"]` names."""

    code = "rate_limited"
    template = "The gateway's rate limit {limit} is {maximum}; try again shortly."


class TooManyWatches(MinutebookError):
    """The caller has as many watches open on this gateway as one principal may."""

    code = "too_many_watches"
    template = (
        "The gateway's principal_watches is {maximum}, and you have that many watches open. "
        "Close one, or follow all of your sessions with a single watch."
    )


class OwnerNotFound(MinutebookError):
    """The caller's tenant has no such person or service."""

    code = "owner_not_found"
    template = (
        "Your tenant has no such person or service. 'minutebook principals' lists their names, "
        "and 'minutebook whoami' shows the tenant."
    )


class TokenNotFound(MinutebookError):
    """The caller's tenant has no API token with this id."""

    code = "token_not_found"
    template = "There is no such API token."


class SessionNotFound(MinutebookError):
    """The session never existed, was deleted or is someone else's."""

    code = "session_not_found"
    template = "There is no such session."


class SessionErased(MinutebookError):
    """The session was erased. It accepts no more commands, and its `key` cannot be used again."""

    code = "session_erased"
    template = "The session was erased."


class OnHold(MinutebookError):
    """A legal hold is on the session, a fork of it, a session above it, its label or its owner."""

    code = "on_hold"
    template = "A legal hold forbids this; an admin can see it with 'minutebook holds list'."


class UnderRetention(MinutebookError):
    """The tenant's minimum retention keeps this data, so erasing it takes an admin and a reason."""

    code = "under_retention"
    template = (
        "The tenant's minimum retention keeps this until {until}. Before then, only an admin may "
        "erase or redact it, and must give a reason."
    )


class HoldNotFound(MinutebookError):
    """The caller's tenant has no hold with this id."""

    code = "hold_not_found"
    template = "There is no such hold."


class SecretNotFound(MinutebookError):
    """No session that the caller may change holds a secret with that fingerprint."""

    code = "secret_not_found"
    template = (
        "No stored secret has that fingerprint. Give all of it, as 'minutebook secrets list' shows "
        "it, or give the secret itself with --text. It may also have been purged already."
    )


class PurgeNotFound(MinutebookError):
    """There is no such purge, or it is someone else's."""

    code = "purge_not_found"
    template = "There is no such purge."


class ErasureNotFound(MinutebookError):
    """There is no such erasure, or it is someone else's."""

    code = "erasure_not_found"
    template = "There is no such erasure."


class PlanStale(MinutebookError):
    """The cleanup plan is someone else's, is too old, or no longer matches the retention policy."""

    code = "plan_stale"
    template = "This cleanup plan is someone else's, has expired or is out of date; make a new one."


class CleanupNotFound(MinutebookError):
    """The caller's tenant has no cleanup with this id."""

    code = "cleanup_not_found"
    template = "There is no such cleanup."


class AmbiguousId(MinutebookError):
    """An abbreviated id matches more than one full id."""

    code = "ambiguous_id"
    template = "{count} sessions have an id that starts this way; give more of it."


class ScoreNotFound(MinutebookError):
    """The author has no such score on the session. By default, the author is the caller."""

    code = "score_not_found"
    template = (
        "The session has no such score by this author. Name the version too if the score is of one "
        "event, and say that it is model-labelled if it is. To withdraw someone else's score, an "
        "admin names its author."
    )


class VersionNotFound(MinutebookError):
    """The session or other resource has no such version, or did not exist at that time."""

    code = "version_not_found"
    template = "There is no such version; the versions run from 1 to {current_version}."


class MessageNotFound(MinutebookError):
    """A parent, rewind or compaction names a message that is not in the session's history."""

    code = "message_not_found"
    template = "Entry {index} names a message that is not in this session's history."


class MessageExists(MinutebookError):
    """The session already has a message with this id."""

    code = "message_exists"
    template = "Entry {index} reuses a message id; choose another, or leave it out."


class OutputNotOpen(MinutebookError):
    """The streamed message was never started, or is already closed."""

    code = "output_not_open"
    template = "Entry {index} closes a message that is not being streamed."


class BlobNotFound(MinutebookError):
    """The blob is not completely uploaded to this session, or was swept as an orphan."""

    code = "blob_not_found"
    template = "The session has no such blob; upload every chunk before referring to it."


class VersionConflict(MinutebookError):
    """The resource is not at `expected_version`. `details["current_version"]` has its version."""

    code = "version_conflict"
    template = "Expected version {expected_version}, but the current version is {current_version}."


class IdempotencyConflict(MinutebookError):
    """The idempotency key was first used with another payload."""

    code = "idempotency_conflict"
    template = "This idempotency key belongs to a different request; use a new key."


class SourceConflict(MinutebookError):
    """Another import wrote to the file first, so these bytes do not continue the stored file."""

    code = "source_conflict"
    template = "The stored file is at generation {generation}, byte {size}; import it again."


class NoOriginal(MinutebookError):
    """The session was not imported from a file of its own."""

    code = "no_original"
    template = "This session has no original file; export it as jsonl or markdown."


class RunActive(MinutebookError):
    """The session already has a run in progress, and can have only one at a time."""

    code = "run_active"
    template = "Run {run_id} is still going; end it first."


class NoActiveRun(MinutebookError):
    """The session has no run to end."""

    code = "no_active_run"
    template = "The session has no run in progress; begin one first."


class StaleRunControl(MinutebookError):
    """The command names a run that is not the current one."""

    code = "stale_run_control"
    template = "Run {run_id} is not the session's current run."


class NotRetryable(MinutebookError):
    """The session's last run did not fail, or failed in a way that a retry would repeat."""

    code = "not_retryable"
    template = "The last run did not fail in a way that can be retried; send a new prompt."


class SteerNotWaiting(MinutebookError):
    """The steer was delivered, retracted or dropped, or never existed."""

    code = "steer_not_waiting"
    template = "No such steer is waiting; it may have been delivered."


class InteractionNotOpen(MinutebookError):
    """The interaction is already answered, expired, withdrawn or another session's.

    Nothing was granted.
    """

    code = "interaction_not_open"
    template = "The session has no such open interaction; it may have been answered or expired."


class LeaseLost(MinutebookError):
    """The run has ended or is not leased to this runner. The runner must stop its agent."""

    code = "lease_lost"
    template = "This runner no longer holds the lease on the session's run."


class HarnessUnavailable(MinutebookError):
    """No runner of the tenant has the harness, or its agent does not start."""

    code = "harness_unavailable"
    template = "No runner has the harness {harness}; the runners offer {offered}."


class Unsupported(MinutebookError):
    """The harness lacks the mode, model, effort, workspace or capability that was asked for."""

    code = "unsupported"
    template = "The harness {harness} has no {what} {name}; it has {offered}."


class ScheduleNotFound(MinutebookError):
    """The schedule or the requested fire never existed, was deleted or is someone else's."""

    code = "schedule_not_found"
    template = "There is no such schedule."


class ScheduleExists(MinutebookError):
    """The owner already has a schedule of this name."""

    code = "schedule_exists"
    template = "Another schedule has this name; choose another, or update that one."


class ProposalNotFound(MinutebookError):
    """The proposal never existed, or is someone else's."""

    code = "proposal_not_found"
    template = "There is no such proposal."


class ProposalConflict(MinutebookError):
    """The decision is stale, or does not apply to the proposal's state. Nothing was decided."""

    code = "proposal_conflict"
    template = "The proposal is now {state}, at version {current_version}; look at it again."


class SelfApproval(MinutebookError):
    """The tenant's policy requires someone other than the proposer to approve a proposal."""

    code = "self_approval"
    template = "A proposer may not approve their own proposal; see 'minutebook proposals policy'."


class EvidenceErased(MinutebookError):
    """The proposal, or an event that it cites, has been erased."""

    code = "evidence_erased"
    template = "Evidence {index} has been erased, or its session deleted."


class LooksLikeCredential(MinutebookError):
    """The text looks like a secret. Memory refuses secrets, because it is sent to models."""

    code = "looks_like_credential"
    template = "The text looks like {resembles}. Say where the secret is kept instead."


class MemoryNotFound(MinutebookError):
    """The memory key or revision does not exist, or did not at the requested time or position."""

    code = "memory_not_found"
    template = "Memory has no such key."


class AttemptNotFound(MinutebookError):
    """The reflection attempt never existed, or is someone else's."""

    code = "attempt_not_found"
    template = "There is no such attempt."


class AttemptConflict(MinutebookError):
    """The attempt's state forbids this, or another attempt runs on the same session or memory."""

    code = "attempt_conflict"
    template = "Attempt {attempt_id} is {state}."


class ServiceNotFound(MinutebookError):
    """The service never existed, was deleted, or is not open to this caller."""

    code = "service_not_found"
    template = "There is no such service."


class ServiceExists(MinutebookError):
    """The owner already has a service of this name."""

    code = "service_exists"
    template = "Another service has this name; choose another, or update that one."


class ServicePaused(MinutebookError):
    """The service takes no new message until it is resumed."""

    code = "service_paused"
    template = "The service is paused."


class ServiceBusy(MinutebookError):
    """The service cannot take another message now. This message was not stored."""

    code = "service_busy"
    template = "The service has reached its {limit} of {maximum}; try again later."


class ContextTooLarge(MinutebookError):
    """A service's context is longer than the limit `context_chars`."""

    code = "context_too_large"
    template = (
        "The context has {actual} characters, and the budget is {maximum}. "
        "Choose a range of its messages or a summary, or compact the prototype."
    )


class ContextNotReady(MinutebookError):
    """The summary for a service's context is still being written, or its run produced none."""

    code = "context_not_ready"
    template = "The service's summary is still being made; try again shortly."


class ContextErased(MinutebookError):
    """The session that a service or a run uses as its context has been erased."""

    code = "context_erased"
    template = "The context has been erased. The service stays stopped until it is given another."


class RequestNotFound(MinutebookError):
    """This caller has sent the service no message with that request id."""

    code = "request_not_found"
    template = "You have sent no such request through this channel."


class RouteNotFound(MinutebookError):
    """Nothing is served at this HTTP path."""

    code = "route_not_found"
    template = "There is nothing at this path; /v1/openapi.json lists the API's paths."


class MethodNotAllowed(MinutebookError):
    """The HTTP path does not accept this method."""

    code = "method_not_allowed"
    template = "This path takes only {allowed}."


class CursorMalformed(MinutebookError):
    """The cursor or page token is damaged, or belongs to another filter."""

    code = "cursor_malformed"
    template = "This cursor was not issued for this query; start again without it."


class CursorExpired(MinutebookError):
    """The cursor refers to an event that this log does not hold."""

    code = "cursor_expired"
    template = "This cursor comes from another log or a lost history; start again without it."


class TokenExpired(MinutebookError):
    """The consistency token names a write that this log does not hold."""

    code = "token_expired"
    template = "This consistency token comes from another log or a lost history."


class ProjectionBehind(MinutebookError):
    """The read model did not reach the caller's token in time. No stale answer is given."""

    code = "projection_behind"
    template = (
        "The {projection} read model is at position {position} of {wanted}; try again. "
        "If it stays there, 'minutebook doctor' says why."
    )


class StreamParked(MinutebookError):
    """A read model could not handle an event of a stream that the query covers."""

    code = "stream_parked"
    template = (
        "The {projection} read model could not handle an event of {stream_id}. "
        "An operator can find it with 'minutebook projections status', and the cause in the log."
    )


class QueryNotFound(MinutebookError):
    """None of the gateway's enabled plugins has this projection and query."""

    code = "query_not_found"
    template = "There is no such projection and query. The enabled plugins have: {queries}."


class ProjectionDiffers(MinutebookError):
    """A differential replay found a difference that no rule allows, or a rule that is unused."""

    code = "projection_differs"
    template = "In {projection}, differences with no rule: {differences}; unused rules: {unused}."


class RebuildRunning(MinutebookError):
    """Another process is rebuilding or comparing this read model, and only one may at a time."""

    code = "rebuild_running"
    template = "Another process is rebuilding or comparing the {projection} read model."


class KafkaUnavailable(MinutebookError):
    """Kafka was unreachable or refused the request. Commands and watches do not depend on it."""

    code = "kafka_unavailable"
    template = "Kafka failed with {cause}; 'minutebook doctor' checks its settings."


class StreamGap(MinutebookError):
    """A consumer's next events may be missing from the topic, usually due to Kafka's retention."""

    code = "stream_gap"
    template = (
        "Partition {partition} of {topic} lacks records after position {position}. To read them, "
        "make a topic with 'minutebook stream backfill' and consume it with continue_from. To skip "
        "them, pass accept=['stream_gap']."
    )


class EpochChanged(MinutebookError):
    """The topic's epoch changed: the log was restored, or another log now writes to the topic."""

    code = "epoch_changed"
    template = (
        "Partition {partition} of {topic} changes from epoch {former} to {epoch} at position "
        "{position}, so the log may have lost events that you have already read. Start a new "
        "consumer group on a backfilled topic, or pass accept=['epoch_changed'] to keep what you "
        "have read and continue."
    )


class EventNotInLog(MinutebookError):
    """The gateway's log does not hold the event that a consumer read from the topic."""

    code = "event_not_in_log"
    template = (
        "The gateway does not hold the topic's event at position {position}, which may be from a "
        "lost history. Connect to the gateway of the log that writes this topic, or pass "
        "accept=['event_not_in_log'] to receive such events without their content."
    )


class SearchDisabled(MinutebookError):
    """The server keeps no index for search or for actions."""

    code = "search_disabled"
    template = (
        "Search is switched off, and with it the list of actions; set 'search = true' in "
        "minutebook.toml to build their indexes."
    )


class Overloaded(MinutebookError):
    """A queue is full or a lock was held for too long. Nothing was stored."""

    code = "overloaded"
    template = "The store is too busy to take this request now; try again."


class Unavailable(MinutebookError):
    """The server or its store could not be reached. The outcome of a command is unknown."""

    code = "unavailable"
    template = "The server is unavailable; retry with the same idempotency key."


class HistoryChanged(Unavailable):
    """The log has lost events that this process had seen, so the process must restart."""

    template = "The log has lost its last events, and the server is restarting; retry shortly."


class LogWentBack(MinutebookError):
    """The log lost events that were signed or are in the ledger. An operator must recover it."""

    code = "log_went_back"
    template = (
        "The log has lost events that were signed or that removed content or access. "
        "Nothing is served until an operator runs 'minutebook store recover'."
    )


class IdentityUnavailable(MinutebookError):
    """The token cannot be checked, because its issuer is down or gave an invalid response."""

    code = "identity_unavailable"
    template = "The token's issuer is unavailable; try again. The server's log has the cause."


class StorageFull(MinutebookError):
    """The disk refused a write. Everything acknowledged earlier is safe."""

    code = "storage_full"
    template = "The store's disk is full or refuses writes; free some space and try again."


class StoreTooNew(MinutebookError):
    """A newer release wrote this store. It has been left untouched."""

    code = "store_too_new"
    template = "The store has schema {found} and this release knows {known}; upgrade Minutebook."


class StoreCorrupt(MinutebookError):
    """Stored bytes fail their integrity check, or a file is not a database."""

    code = "store_corrupt"
    template = "{what} is damaged; restore it from a backup."


class MasterKeyUnavailable(MinutebookError):
    """The master key is missing or is not this store's. This is never reported as erasure."""

    code = "master_key_unavailable"
    template = (
        "The master key {problem}; put this store's key back, or set master_key_file to its path."
    )


class KeyProviderUnavailable(MasterKeyUnavailable):
    """The KMS or HSM that keeps the master key failed, or did not answer in time."""

    code = "key_provider_unavailable"
    template = "The key provider {provider} is unavailable ({cause}); try again."


class VerificationFailed(MinutebookError):
    """The log, a proof or a bundle is not what was recorded; `details` says where."""

    code = "verification_failed"

    @classmethod
    def at(cls, first: int, problem: str, last: int | None = None) -> "VerificationFailed":
        last = first if last is None else last
        where = f"position {first}" if first == last else f"positions {first} to {last}"
        return cls(f"At {where}, {problem}.", first=first, last=last, problem=problem)


class CheckpointUntrusted(MinutebookError):
    """A checkpoint is malformed, or no trusted key has signed it."""

    code = "checkpoint_untrusted"
    template = "The checkpoint {problem}."


class SigningRefused(MinutebookError):
    """The log is damaged or contradicts its last checkpoint, so no new checkpoint is signed."""

    code = "signing_refused"
    template = "The signer refuses this log. {problem} Run 'minutebook audit verify'."


class SigningKeyUnavailable(MinutebookError):
    """The signing key is missing or is not this log's. A replacement is never generated."""

    code = "signing_key_unavailable"
    template = "The signing key {problem}; set signing_key_file to the path of this log's key."


class NotSignedYet(MinutebookError):
    """No checkpoint covers that position yet, and this gateway cannot sign one."""

    code = "not_signed_yet"
    template = "No checkpoint covers position {position} yet; wait for the jobs role to sign one."


class Misconfigured(MinutebookError):
    """A setting has a value that cannot be used."""

    code = "misconfigured"


class RestartRequired(MinutebookError):
    """A reload was refused, because one of its changes needs a restart."""

    code = "restart_required"
    template = "A change to {what} needs a restart. Nothing was reloaded."
