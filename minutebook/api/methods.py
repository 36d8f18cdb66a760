"""Every call that takes one request and gives one answer, whatever carries it."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from minutebook.api import audit as p
from minutebook.api import debugging as d
from minutebook.api import erasure as x
from minutebook.api import identity as i
from minutebook.api import memory as mem
from minutebook.api import models as m
from minutebook.api import operations as o
from minutebook.api import projections as q
from minutebook.api import retention as r
from minutebook.api import runs as run
from minutebook.api import schedules as s
from minutebook.api import services as v
from minutebook.domain.memory import commands as mc
from minutebook.domain.runs import commands as controls
from minutebook.domain.schedules import commands as sc
from minutebook.domain.services import commands as vc
from minutebook.domain.session import commands as c
from minutebook.domain.values import Model

API_MAJOR = 1

Request = TypeVar("Request", bound=Model)
Response = TypeVar("Response", bound=Model)


@dataclass(frozen=True)
class Method(Generic[Request, Response]):
    service: str
    name: str
    request: type[Request]
    response: type[Response]

    @property
    def path(self) -> str:
        return f"/minutebook.v1.{self.service}/{self.name}"


_SESSIONS, _IDENTITY = "SessionService", "IdentityService"

CREATE_SESSION = Method(_SESSIONS, "CreateSession", c.CreateSession, m.SessionResult)
APPEND = Method(_SESSIONS, "Append", c.Append, m.Receipt)
UPDATE_SESSION = Method(_SESSIONS, "UpdateSession", c.UpdateSession, m.SessionResult)
FORK_SESSION = Method(_SESSIONS, "ForkSession", c.ForkSession, m.SessionResult)
CLEAR_SESSION = Method(_SESSIONS, "ClearSession", c.ClearSession, m.SessionResult)
DELETE_SESSION = Method(_SESSIONS, "DeleteSession", c.DeleteSession, m.Deleted)
GET_SESSION = Method(_SESSIONS, "GetSession", m.GetSession, m.FoundSession)
LIST_SESSIONS = Method(_SESSIONS, "ListSessions", m.ListSessions, m.SessionPage)
GET_TRANSCRIPT = Method(_SESSIONS, "GetTranscript", m.GetTranscript, m.TranscriptPage)
SEARCH = Method(_SESSIONS, "Search", m.Search, m.SearchPage)
PUT_BLOB_CHUNK = Method(_SESSIONS, "PutBlobChunk", m.PutBlobChunk, m.BlobProgress)
GET_BLOB_CHUNK = Method(_SESSIONS, "GetBlobChunk", m.GetBlobChunk, m.BlobChunk)
LIST_SOURCES = Method(_SESSIONS, "ListSources", m.ListSources, m.Sources)
READ_SOURCE = Method(_SESSIONS, "ReadSource", m.ReadSource, m.SourcePage)
LIST_EVENTS = Method("EventService", "ListEvents", m.ListEvents, m.EventPage)
READ_LOG = Method("EventService", "ReadLog", m.ReadLog, m.LogPage)
GET_USAGE = Method("UsageService", "GetUsage", m.GetUsage, m.UsagePage)
GET_SERVER_INFO = Method("ServerService", "GetServerInfo", m.GetServerInfo, m.ServerInfo)
LIST_COMPONENTS = Method("ServerService", "ListComponents", o.ListComponents, o.Components)
RELOAD = Method("ServerService", "Reload", o.Reload, o.Changes)
REPORT_RELOAD = Method("ServerService", "ReportReload", o.ReportReload, o.Reported)
GET_IDENTITY = Method(_IDENTITY, "GetIdentity", i.GetIdentity, i.Identity)
LIST_PRINCIPALS = Method(_IDENTITY, "ListPrincipals", i.ListPrincipals, i.PrincipalPage)
CREATE_TOKEN = Method(_IDENTITY, "CreateToken", i.CreateToken, i.IssuedToken)
REVOKE_TOKEN = Method(_IDENTITY, "RevokeToken", i.RevokeToken, i.Revoked)
LIST_TOKENS = Method(_IDENTITY, "ListTokens", i.ListTokens, i.TokenPage)

_AUDIT = "AuditService"

GET_CHECKPOINT = Method(_AUDIT, "GetCheckpoint", p.GetCheckpoint, p.SignedCheckpoint)
GET_INCLUSION_PROOF = Method(_AUDIT, "GetInclusionProof", p.GetInclusionProof, p.InclusionProof)
GET_CONSISTENCY_PROOF = Method(
    _AUDIT, "GetConsistencyProof", p.GetConsistencyProof, p.ConsistencyProof
)
VERIFY_LOG = Method(_AUDIT, "VerifyLog", p.VerifyLog, p.VerifiedLog)
GET_EVIDENCE = Method(_AUDIT, "GetEvidence", p.GetEvidence, p.Evidence)
LIST_EVIDENCE = Method(_AUDIT, "ListEvidence", p.ListEvidence, p.EvidencePage)
GET_EVIDENCE_CHUNK = Method(_AUDIT, "GetEvidenceChunk", p.GetEvidenceChunk, p.EvidenceChunk)

_ERASURE = "ErasureService"

ERASE_SESSION = Method(_ERASURE, "EraseSession", x.EraseSession, x.ErasureResult)
REDACT = Method(_ERASURE, "Redact", x.Redact, x.ErasureResult)
ERASE_PERSON = Method(_ERASURE, "ErasePerson", x.ErasePerson, x.ErasureResult)
ERASE_PROPOSAL = Method(_ERASURE, "EraseProposal", x.EraseProposal, x.ErasureResult)
ERASE_MEMORY = Method(_ERASURE, "EraseMemory", x.EraseMemory, x.ErasureResult)
ERASE_SERVICE = Method(_ERASURE, "EraseService", x.EraseService, x.ErasureResult)
GET_ERASURE = Method(_ERASURE, "GetErasure", x.GetErasure, x.ErasureResult)
LIST_ERASURES = Method(_ERASURE, "ListErasures", x.ListErasures, x.ErasurePage)
PLACE_HOLD = Method(_ERASURE, "PlaceHold", x.PlaceHold, x.PlacedHold)
RELEASE_HOLD = Method(_ERASURE, "ReleaseHold", x.ReleaseHold, x.Released)
LIST_HOLDS = Method(_ERASURE, "ListHolds", x.ListHolds, x.HoldPage)

_RETENTION = "RetentionService"

PLAN_CLEANUP = Method(_RETENTION, "PlanCleanup", r.PlanCleanup, r.CleanupPlan)
START_CLEANUP = Method(_RETENTION, "StartCleanup", r.StartCleanup, r.CleanupResult)
GET_CLEANUP = Method(_RETENTION, "GetCleanup", r.GetCleanup, r.CleanupResult)
CANCEL_CLEANUP = Method(_RETENTION, "CancelCleanup", r.CancelCleanup, r.CleanupResult)

_RUNS, _RUNNERS, _SCHEDULES = "RunService", "RunnerService", "ScheduleService"

PROMPT = Method(_RUNS, "Prompt", controls.Prompt, run.RunReceipt)
STEER = Method(_RUNS, "Steer", controls.Steer, run.RunReceipt)
RETRACT_STEER = Method(_RUNS, "RetractSteer", controls.RetractSteer, run.RunReceipt)
CANCEL_RUN = Method(_RUNS, "CancelRun", controls.CancelRun, run.RunReceipt)
CONFIGURE_SESSION = Method(_RUNS, "ConfigureSession", controls.ConfigureSession, run.RunReceipt)
COMPACT_SESSION = Method(_RUNS, "CompactSession", controls.CompactSession, run.RunReceipt)
RETRY_RUN = Method(_RUNS, "RetryRun", controls.RetryRun, run.RunReceipt)
CLOSE_SESSION = Method(_RUNS, "CloseSession", controls.CloseSession, run.RunReceipt)
ANSWER = Method(_RUNS, "Answer", controls.Answer, run.RunReceipt)
LIST_INTERACTIONS = Method(_RUNS, "ListInteractions", run.ListInteractions, run.InteractionPage)
LIST_HARNESSES = Method(_RUNS, "ListHarnesses", run.ListHarnesses, run.Harnesses)

OFFER = Method(_RUNNERS, "Offer", run.Offer, run.Releases)
CLAIM_RUN = Method(_RUNNERS, "ClaimRun", run.ClaimRun, run.Claimed)
POLL_RUN = Method(_RUNNERS, "PollRun", run.PollRun, run.Orders)
FINISH_TURN = Method(_RUNNERS, "FinishTurn", run.FinishTurn, run.NextTurn)

CREATE_SCHEDULE = Method(_SCHEDULES, "CreateSchedule", sc.CreateSchedule, s.ScheduleResult)
UPDATE_SCHEDULE = Method(_SCHEDULES, "UpdateSchedule", sc.UpdateSchedule, s.ScheduleResult)
PAUSE_SCHEDULE = Method(_SCHEDULES, "PauseSchedule", sc.PauseSchedule, s.ScheduleResult)
RESUME_SCHEDULE = Method(_SCHEDULES, "ResumeSchedule", sc.ResumeSchedule, s.ScheduleResult)
DELETE_SCHEDULE = Method(_SCHEDULES, "DeleteSchedule", sc.ScheduleCommand, m.Deleted)
FIRE_SCHEDULE = Method(_SCHEDULES, "FireSchedule", sc.FireSchedule, s.FireResult)
GET_SCHEDULE = Method(_SCHEDULES, "GetSchedule", s.GetSchedule, s.ScheduleResult)
LIST_SCHEDULES = Method(_SCHEDULES, "ListSchedules", s.ListSchedules, s.SchedulePage)
GET_FIRE = Method(_SCHEDULES, "GetFire", s.GetFire, s.FireResult)
LIST_FIRES = Method(_SCHEDULES, "ListFires", s.ListFires, s.FirePage)
PREVIEW_SCHEDULE = Method(_SCHEDULES, "PreviewSchedule", s.PreviewSchedule, s.Preview)

_PROPOSALS, _MEMORY, _REFLECTION = "ProposalService", "MemoryService", "ReflectionService"

STAGE_PROPOSAL = Method(_PROPOSALS, "StageProposal", mc.StageProposal, mem.ProposalResult)
PLAN_CONSOLIDATION = Method(
    _PROPOSALS, "PlanConsolidation", mc.PlanConsolidation, mem.Consolidation
)
DECIDE_PROPOSAL = Method(_PROPOSALS, "DecideProposal", mc.DecideProposal, mem.ProposalResult)
GET_PROPOSAL = Method(_PROPOSALS, "GetProposal", mem.GetProposal, mem.ProposalResult)
LIST_PROPOSALS = Method(_PROPOSALS, "ListProposals", mem.ListProposals, mem.ProposalPage)
GET_REVIEW_POLICY = Method(_PROPOSALS, "GetReviewPolicy", mem.GetReviewPolicy, mem.ReviewPolicy)
SET_REVIEW_POLICY = Method(_PROPOSALS, "SetReviewPolicy", mc.SetReviewPolicy, mem.ReviewPolicy)

GET_MEMORY = Method(_MEMORY, "GetMemory", mem.GetMemory, mem.RevisionResult)
LIST_MEMORY = Method(_MEMORY, "ListMemory", mem.ListMemory, mem.RevisionPage)
LIST_REVISIONS = Method(_MEMORY, "ListRevisions", mem.ListRevisions, mem.RevisionPage)
READ_MEMORY_CHANGES = Method(_MEMORY, "ReadMemoryChanges", mem.ReadMemoryChanges, mem.MemoryChanges)
REVISE_MEMORY = Method(_MEMORY, "ReviseMemory", mc.ReviseMemory, mem.RevisionResult)
BRIEF_SESSION = Method(_MEMORY, "BriefSession", controls.BriefSession, mem.BriefingResult)
GET_BRIEFING = Method(_MEMORY, "GetBriefing", mem.GetBriefing, mem.BriefingResult)

REFLECT = Method(_REFLECTION, "Reflect", mc.Reflect, mem.AttemptResult)
RETRY_ATTEMPT = Method(_REFLECTION, "RetryAttempt", mc.RetryAttempt, mem.AttemptResult)
ABANDON_ATTEMPT = Method(_REFLECTION, "AbandonAttempt", mc.AbandonAttempt, mem.AttemptResult)
GET_ATTEMPT = Method(_REFLECTION, "GetAttempt", mem.GetAttempt, mem.AttemptResult)
LIST_ATTEMPTS = Method(_REFLECTION, "ListAttempts", mem.ListAttempts, mem.AttemptPage)

_SERVICES, _CHANNELS = "ServiceService", "ChannelService"

CREATE_SERVICE = Method(_SERVICES, "CreateService", vc.CreateService, v.ServiceResult)
UPDATE_SERVICE = Method(_SERVICES, "UpdateService", vc.UpdateService, v.ServiceResult)
REFRESH_SERVICE = Method(_SERVICES, "RefreshService", vc.RefreshService, v.ServiceResult)
ROTATE_SECRET = Method(_SERVICES, "RotateSecret", vc.RotateSecret, v.Rotated)
DELETE_SERVICE = Method(_SERVICES, "DeleteService", vc.ServiceChange, m.Deleted)
GET_SERVICE = Method(_SERVICES, "GetService", v.GetService, v.ServiceResult)
LIST_SERVICES = Method(_SERVICES, "ListServices", v.ListServices, v.ServicePage)

SEND_MESSAGE = Method(_CHANNELS, "SendMessage", vc.SendMessage, v.ReplyResult)
GET_REPLY = Method(_CHANNELS, "GetReply", vc.GetReply, v.ReplyResult)

_DEBUG = "DebugService"

DIFF_SESSIONS = Method(_DEBUG, "DiffSessions", d.DiffSessions, d.SessionDiff)
GET_SESSION_TREE = Method(_DEBUG, "GetSessionTree", d.GetSessionTree, d.SessionTree)
REPLAY_SESSION = Method(_DEBUG, "ReplaySession", controls.ReplaySession, m.SessionResult)
DEBUG_SESSION = Method(_DEBUG, "DebugSession", controls.DebugSession, m.SessionResult)

QUERY_PROJECTION = Method(
    "ProjectionService", "QueryProjection", q.QueryProjection, q.ProjectionPage
)

UNARY: tuple[Method[Any, Any], ...] = tuple(
    method for method in list(globals().values()) if isinstance(method, Method)
)

# The streams.
WATCH = Method("EventService", "Watch", m.WatchEvents, m.Frames)
APPEND_STREAM_PATH = f"/minutebook.v1.{_SESSIONS}/AppendStream"
CONVERSE_PATH = f"/minutebook.v1.{_RUNS}/Converse"
