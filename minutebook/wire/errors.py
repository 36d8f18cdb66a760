"""The error table: each code's gRPC and HTTP status, and whether a retry can help."""

from collections.abc import Mapping
from typing import NamedTuple

from minutebook.domain import errors as e

DOMAIN = "minutebook"


class Row(NamedTuple):
    error: type[e.MinutebookError]
    grpc: str
    http: int
    retry: bool = False


TABLE = {
    row.error.code: row
    for row in (
        Row(e.InvalidArgument, "INVALID_ARGUMENT", 400),
        Row(e.LimitExceeded, "INVALID_ARGUMENT", 413),
        Row(e.Unauthenticated, "UNAUTHENTICATED", 401),
        Row(e.PermissionDenied, "PERMISSION_DENIED", 403),
        Row(e.RateLimited, "RESOURCE_EXHAUSTED", 429, retry=True),
        Row(e.TooManyWatches, "RESOURCE_EXHAUSTED", 429),
        Row(e.OwnerNotFound, "NOT_FOUND", 404),
        Row(e.TokenNotFound, "NOT_FOUND", 404),
        Row(e.SessionNotFound, "NOT_FOUND", 404),
        Row(e.SessionErased, "FAILED_PRECONDITION", 410),
        Row(e.OnHold, "FAILED_PRECONDITION", 409),
        Row(e.UnderRetention, "FAILED_PRECONDITION", 409),
        Row(e.HoldNotFound, "NOT_FOUND", 404),
        Row(e.SecretNotFound, "NOT_FOUND", 404),
        Row(e.PurgeNotFound, "NOT_FOUND", 404),
        Row(e.ErasureNotFound, "NOT_FOUND", 404),
        Row(e.PlanStale, "FAILED_PRECONDITION", 409),
        Row(e.CleanupNotFound, "NOT_FOUND", 404),
        Row(e.AmbiguousId, "INVALID_ARGUMENT", 400),
        Row(e.VersionNotFound, "OUT_OF_RANGE", 404),
        Row(e.ScoreNotFound, "NOT_FOUND", 404),
        Row(e.MessageNotFound, "NOT_FOUND", 404),
        Row(e.MessageExists, "ALREADY_EXISTS", 409),
        Row(e.OutputNotOpen, "FAILED_PRECONDITION", 409),
        Row(e.BlobNotFound, "NOT_FOUND", 404),
        Row(e.VersionConflict, "ABORTED", 409),
        Row(e.IdempotencyConflict, "ALREADY_EXISTS", 422),
        Row(e.SourceConflict, "ABORTED", 409),
        Row(e.NoOriginal, "FAILED_PRECONDITION", 409),
        Row(e.RunActive, "FAILED_PRECONDITION", 409),
        Row(e.NoActiveRun, "FAILED_PRECONDITION", 409),
        Row(e.StaleRunControl, "FAILED_PRECONDITION", 409),
        Row(e.NotRetryable, "FAILED_PRECONDITION", 409),
        Row(e.SteerNotWaiting, "FAILED_PRECONDITION", 409),
        Row(e.InteractionNotOpen, "FAILED_PRECONDITION", 409),
        Row(e.LeaseLost, "FAILED_PRECONDITION", 409),
        Row(e.HarnessUnavailable, "FAILED_PRECONDITION", 409),
        Row(e.Unsupported, "FAILED_PRECONDITION", 409),
        Row(e.ScheduleNotFound, "NOT_FOUND", 404),
        Row(e.ScheduleExists, "ALREADY_EXISTS", 409),
        Row(e.ProposalNotFound, "NOT_FOUND", 404),
        Row(e.ProposalConflict, "ABORTED", 409),
        Row(e.SelfApproval, "PERMISSION_DENIED", 403),
        Row(e.EvidenceErased, "FAILED_PRECONDITION", 410),
        Row(e.LooksLikeCredential, "INVALID_ARGUMENT", 422),
        Row(e.MemoryNotFound, "NOT_FOUND", 404),
        Row(e.AttemptNotFound, "NOT_FOUND", 404),
        Row(e.AttemptConflict, "FAILED_PRECONDITION", 409),
        Row(e.ServiceNotFound, "NOT_FOUND", 404),
        Row(e.ServiceExists, "ALREADY_EXISTS", 409),
        Row(e.ServicePaused, "FAILED_PRECONDITION", 503),
        Row(e.ServiceBusy, "RESOURCE_EXHAUSTED", 429),
        Row(e.ContextTooLarge, "FAILED_PRECONDITION", 409),
        Row(e.ContextNotReady, "FAILED_PRECONDITION", 503),
        Row(e.ContextErased, "FAILED_PRECONDITION", 410),
        Row(e.RequestNotFound, "NOT_FOUND", 404),
        Row(e.RouteNotFound, "UNIMPLEMENTED", 404),
        Row(e.MethodNotAllowed, "UNIMPLEMENTED", 405),
        Row(e.CursorMalformed, "INVALID_ARGUMENT", 400),
        Row(e.CursorExpired, "OUT_OF_RANGE", 410),
        Row(e.TokenExpired, "OUT_OF_RANGE", 410),
        Row(e.ProjectionBehind, "UNAVAILABLE", 503, retry=True),
        Row(e.StreamParked, "FAILED_PRECONDITION", 503),
        Row(e.QueryNotFound, "NOT_FOUND", 404),
        Row(e.ProjectionDiffers, "FAILED_PRECONDITION", 409),
        Row(e.RebuildRunning, "ABORTED", 409),
        Row(e.KafkaUnavailable, "UNAVAILABLE", 503),
        Row(e.StreamGap, "OUT_OF_RANGE", 410),
        Row(e.EpochChanged, "OUT_OF_RANGE", 410),
        Row(e.EventNotInLog, "FAILED_PRECONDITION", 409),
        Row(e.SearchDisabled, "FAILED_PRECONDITION", 409),
        Row(e.Overloaded, "RESOURCE_EXHAUSTED", 429, retry=True),
        Row(e.Unavailable, "UNAVAILABLE", 503, retry=True),
        Row(e.IdentityUnavailable, "UNAVAILABLE", 503, retry=True),
        Row(e.StorageFull, "RESOURCE_EXHAUSTED", 507),
        Row(e.LogWentBack, "FAILED_PRECONDITION", 503),
        Row(e.StoreTooNew, "FAILED_PRECONDITION", 503),
        Row(e.StoreCorrupt, "DATA_LOSS", 500),
        Row(e.MasterKeyUnavailable, "FAILED_PRECONDITION", 503),
        Row(e.KeyProviderUnavailable, "UNAVAILABLE", 503, retry=True),
        Row(e.VerificationFailed, "DATA_LOSS", 500),
        Row(e.CheckpointUntrusted, "FAILED_PRECONDITION", 409),
        Row(e.SigningRefused, "DATA_LOSS", 500),
        Row(e.SigningKeyUnavailable, "FAILED_PRECONDITION", 503),
        Row(e.NotSignedYet, "FAILED_PRECONDITION", 409),
        Row(e.RestartRequired, "FAILED_PRECONDITION", 409),
        Row(e.Misconfigured, "FAILED_PRECONDITION", 500),
        Row(e.MinutebookError, "INTERNAL", 500),
    )
}


def rebuild(code: str, message: str, details: Mapping[str, str]) -> e.MinutebookError:
    """Recreates the exception that the server raised. An unknown code is kept as it came."""
    error = TABLE.get(code, TABLE["internal"]).error(message or code)
    error.code, error.details = code, dict(details)
    return error


def may_retry(error: e.MinutebookError) -> bool:
    return error.code in TABLE and TABLE[error.code].retry
