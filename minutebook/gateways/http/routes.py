"""Where each method is on the HTTP port. A name in braces is a field of its request."""

import re
from typing import Any, NamedTuple

from minutebook.api import methods as m
from minutebook.api.methods import Method

PREFIX = "/v1"


class Endpoint(NamedTuple):
    verb: str
    path: str
    method: Method[Any, Any]

    @property
    def in_path(self) -> list[str]:
        return re.findall(r"{(\w+)", self.path)

    @property
    def has_body(self) -> bool:
        """The other fields are then in a JSON object, and otherwise in the query."""
        return self.verb not in ("GET", "DELETE")


_SESSION = "/sessions/{session_id}"
_BLOB = _SESSION + "/blobs/{sha256}/{size}/{number}"
_EVIDENCE = _SESSION + "/evidence/{stream_id}"
_SCHEDULE = "/schedules/{schedule_id}"
_PROPOSAL = "/proposals/{proposal_id}"
_ATTEMPT = "/attempts/{attempt_id}"
_SERVICE = "/services/{service_id}"

_TABLE: list[tuple[str, str, Method[Any, Any]]] = [
    ("GET", "/sessions", m.LIST_SESSIONS),
    ("POST", "/sessions", m.CREATE_SESSION),
    ("GET", _SESSION, m.GET_SESSION),
    ("GET", "/session-keys/{key:path}", m.GET_SESSION),
    ("PATCH", _SESSION, m.UPDATE_SESSION),
    ("DELETE", _SESSION, m.DELETE_SESSION),
    ("GET", _SESSION + "/transcript", m.GET_TRANSCRIPT),
    ("GET", _SESSION + "/events", m.LIST_EVENTS),
    ("POST", _SESSION + "/events", m.APPEND),
    ("GET", _SESSION + "/watch", m.WATCH),
    ("POST", _SESSION + "/fork", m.FORK_SESSION),
    ("POST", _SESSION + "/clear", m.CLEAR_SESSION),
    ("GET", _BLOB, m.GET_BLOB_CHUNK),
    ("PUT", _BLOB, m.PUT_BLOB_CHUNK),
    ("GET", _SESSION + "/sources", m.LIST_SOURCES),
    ("GET", _SESSION + "/sources/{version}", m.READ_SOURCE),
    ("GET", "/watch", m.WATCH),
    ("GET", "/search", m.SEARCH),
    ("GET", "/log", m.READ_LOG),
    ("GET", "/usage", m.GET_USAGE),
    ("GET", "/projections/{projection}/queries/{query}", m.QUERY_PROJECTION),
    # Runs
    ("POST", _SESSION + "/prompt", m.PROMPT),
    ("POST", _SESSION + "/steer", m.STEER),
    ("POST", _SESSION + "/retract", m.RETRACT_STEER),
    ("POST", _SESSION + "/approve", m.ANSWER),
    ("POST", _SESSION + "/cancel", m.CANCEL_RUN),
    ("POST", _SESSION + "/configure", m.CONFIGURE_SESSION),
    ("POST", _SESSION + "/compact", m.COMPACT_SESSION),
    ("POST", _SESSION + "/retry", m.RETRY_RUN),
    ("POST", _SESSION + "/close", m.CLOSE_SESSION),
    ("GET", "/approvals", m.LIST_INTERACTIONS),
    ("GET", "/harnesses", m.LIST_HARNESSES),
    ("POST", "/runners/{runner}/offer", m.OFFER),
    ("POST", "/runners/{runner}/claim", m.CLAIM_RUN),
    ("POST", _SESSION + "/poll", m.POLL_RUN),
    ("POST", _SESSION + "/finish-turn", m.FINISH_TURN),
    # Time travel
    ("GET", _SESSION + "/diff", m.DIFF_SESSIONS),
    ("GET", _SESSION + "/tree", m.GET_SESSION_TREE),
    ("POST", _SESSION + "/replay", m.REPLAY_SESSION),
    ("POST", _SESSION + "/debug", m.DEBUG_SESSION),
    # Schedules
    ("GET", "/schedules", m.LIST_SCHEDULES),
    ("POST", "/schedules", m.CREATE_SCHEDULE),
    ("GET", _SCHEDULE, m.GET_SCHEDULE),
    ("GET", "/schedule-names/{name:path}", m.GET_SCHEDULE),
    ("PATCH", _SCHEDULE, m.UPDATE_SCHEDULE),
    ("DELETE", _SCHEDULE, m.DELETE_SCHEDULE),
    ("POST", _SCHEDULE + "/pause", m.PAUSE_SCHEDULE),
    ("POST", _SCHEDULE + "/resume", m.RESUME_SCHEDULE),
    ("GET", _SCHEDULE + "/fires", m.LIST_FIRES),
    ("POST", _SCHEDULE + "/fires", m.FIRE_SCHEDULE),
    ("GET", _SCHEDULE + "/fires/{number}", m.GET_FIRE),
    ("GET", "/schedule-preview", m.PREVIEW_SCHEDULE),
    # Proposals, memory and reflection.
    ("GET", "/proposals", m.LIST_PROPOSALS),
    ("POST", "/proposals", m.STAGE_PROPOSAL),
    ("GET", _PROPOSAL, m.GET_PROPOSAL),
    ("POST", _PROPOSAL + "/decide", m.DECIDE_PROPOSAL),
    ("GET", "/review-policy", m.GET_REVIEW_POLICY),
    ("PATCH", "/review-policy", m.SET_REVIEW_POLICY),
    ("GET", "/memory", m.LIST_MEMORY),
    ("GET", "/memory/value", m.GET_MEMORY),
    ("GET", "/memory/revisions", m.LIST_REVISIONS),
    ("POST", "/memory/revisions", m.REVISE_MEMORY),
    ("GET", "/memory/changes", m.READ_MEMORY_CHANGES),
    ("POST", "/memory/consolidate", m.PLAN_CONSOLIDATION),
    ("GET", _SESSION + "/briefing", m.GET_BRIEFING),
    ("POST", _SESSION + "/briefing", m.BRIEF_SESSION),
    ("GET", "/attempts", m.LIST_ATTEMPTS),
    ("POST", "/attempts", m.REFLECT),
    ("GET", _ATTEMPT, m.GET_ATTEMPT),
    ("POST", _ATTEMPT + "/retry", m.RETRY_ATTEMPT),
    ("POST", _ATTEMPT + "/abandon", m.ABANDON_ATTEMPT),
    # Services
    ("GET", "/services", m.LIST_SERVICES),
    ("POST", "/services", m.CREATE_SERVICE),
    ("GET", _SERVICE, m.GET_SERVICE),
    ("GET", "/service-names/{name:path}", m.GET_SERVICE),
    ("PATCH", _SERVICE, m.UPDATE_SERVICE),
    ("DELETE", _SERVICE, m.DELETE_SERVICE),
    ("POST", _SERVICE + "/refresh", m.REFRESH_SERVICE),
    ("POST", _SERVICE + "/secret", m.ROTATE_SECRET),
    ("POST", _SERVICE + "/messages", m.SEND_MESSAGE),
    ("GET", _SERVICE + "/messages/{request_id:path}", m.GET_REPLY),
    # Proofs
    ("GET", "/audit/checkpoint", m.GET_CHECKPOINT),
    ("GET", "/audit/consistency", m.GET_CONSISTENCY_PROOF),
    ("POST", "/audit/verify", m.VERIFY_LOG),
    ("GET", _SESSION + "/proofs/{version}", m.GET_INCLUSION_PROOF),
    ("GET", _SESSION + "/evidence", m.GET_EVIDENCE),
    ("GET", _EVIDENCE, m.LIST_EVIDENCE),
    ("GET", _EVIDENCE + "/{version}/{blob_id}/{number}", m.GET_EVIDENCE_CHUNK),
    # Erasure and retention
    ("POST", _SESSION + "/erase", m.ERASE_SESSION),
    ("POST", _SESSION + "/redact", m.REDACT),
    ("POST", _PROPOSAL + "/erase", m.ERASE_PROPOSAL),
    ("POST", _SERVICE + "/erase", m.ERASE_SERVICE),
    ("POST", "/memory/erase", m.ERASE_MEMORY),
    ("POST", "/principals/{owner}/erase", m.ERASE_PERSON),
    ("GET", "/erasures", m.LIST_ERASURES),
    ("GET", "/erasures/{id}", m.GET_ERASURE),
    ("GET", "/holds", m.LIST_HOLDS),
    ("POST", "/holds", m.PLACE_HOLD),
    ("DELETE", "/holds/{id}", m.RELEASE_HOLD),
    ("GET", "/cleanup-plan", m.PLAN_CLEANUP),
    ("POST", "/cleanups", m.START_CLEANUP),
    ("GET", "/cleanups/{id}", m.GET_CLEANUP),
    ("POST", "/cleanups/{id}/cancel", m.CANCEL_CLEANUP),
    # Identity
    ("GET", "/server", m.GET_SERVER_INFO),
    ("GET", "/server/components", m.LIST_COMPONENTS),
    ("POST", "/server/reload", m.RELOAD),
    ("POST", "/runners/reloads", m.REPORT_RELOAD),
    ("GET", "/identity", m.GET_IDENTITY),
    ("GET", "/principals", m.LIST_PRINCIPALS),
    ("GET", "/tokens", m.LIST_TOKENS),
    ("POST", "/tokens", m.CREATE_TOKEN),
    ("DELETE", "/tokens/{id}", m.REVOKE_TOKEN),
]
ENDPOINTS = [Endpoint(*row) for row in _TABLE]
