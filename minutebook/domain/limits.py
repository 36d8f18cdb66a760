"""Every named limit. `docs/reference/limits.md` is generated from this file."""

from dataclasses import dataclass
from typing import NoReturn

from minutebook.domain.errors import LimitExceeded

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True, slots=True)
class Limit:
    name: str
    value: int
    bounds: str
    outcome: str = "`limit_exceeded`"

    def check(self, actual: int) -> None:
        if actual > self.value:
            raise LimitExceeded(limit=self.name, maximum=self.value, actual=actual)

    def refuse_early(self, counted: int) -> NoReturn:
        """Raises `LimitExceeded` when counting stopped early, so `counted` is a lower bound."""
        said = f"The limit {self.name} is {self.value}, and this input has at least {counted}."
        raise LimitExceeded(said, limit=self.name, maximum=self.value, actual=counted)


# What a caller may send.
BATCH_ENTRIES = Limit("batch_entries", 1000, "Entries in one append, or in one ImportSessions")
REQUEST_BYTES = Limit("request_bytes", 16 * MIB, "One request, not counting its blobs")
REQUEST_ELEMENTS = Limit(
    "request_elements",
    1_200_000,
    "Items in all of a request's lists together; an unknown field counts as 10",
)
REQUEST_FIELDS = Limit(
    "request_fields",
    256,
    "Fields in a form or a JSON object, or unknown fields in a protobuf message",
)
LARGE_REQUEST_ELEMENTS = Limit(
    "large_request_elements",
    10_000,
    "Items in a request that is decoded without queueing",
    "A larger request waits its turn among other large requests",
)
TOKENLESS_BYTES = Limit(
    "tokenless_bytes", 4 * KIB, "A request to gRPC's health or reflection service"
)
HEADER_BYTES = Limit("header_bytes", 64 * KIB, "A request's headers", "The transport refuses it")
MESSAGE_PARTS = Limit("message_parts", 1000, "Parts in one message")
EVENT_BYTES = Limit("event_bytes", 512 * KIB, "One event before compression, without its blobs")
INLINE_BYTES = Limit(
    "inline_bytes",
    128 * KIB,
    "Text and data stored inside one event",
    "The largest bodies become blobs",
)
BLOB_BYTES = Limit("blob_bytes", 256 * MIB, "One blob: a text, an image or a side file")
BLOB_CHUNK_BYTES = Limit("blob_chunk_bytes", MIB, "One chunk of a blob", "The next chunk begins")
OUTPUT_BYTES = Limit("output_bytes", 2 * MIB, "All the chunks of one streamed message")
CHUNK_CHARS = Limit("chunk_chars", 64_000, "One chunk of streamed output, or a run's error")
OPEN_OUTPUTS = Limit("open_outputs", 16, "Messages being streamed at once in a session")
META_BYTES = Limit("meta_bytes", 8 * KIB, "A session's `meta`")
TITLE_CHARS = Limit("title_chars", 1000, "A title that a caller gives")
DERIVED_TITLE_CHARS = Limit(
    "derived_title_chars", 120, "A title that is derived from a prompt", "It is cut"
)
PREVIEW_CHARS = Limit(
    "preview_chars", 200, "A message's preview in a list of sessions", "It is cut"
)
LABELS = Limit("labels", 32, "Labels on a session")
SCORE_NAME_CHARS = Limit("score_name_chars", 128, "A score's name, or a category")
SCORE_NOTE_CHARS = Limit("score_note_chars", 20_000, "A score's note")
SCORE_MAGNITUDE = Limit(
    "score_magnitude", 10**15, "A score's number, on either side of 0", "`invalid_argument`"
)
AUTHOR_SCORES = Limit("author_scores", 2000, "One author's scores on one session")
NAME_CHARS = Limit("name_chars", 1024, "A key, an id, a label or a name")
NESTING = Limit("nesting", 200, "Depth of a JSON record, or of tool arguments given as an object")
FORK_DEPTH = Limit("fork_depth", 64, "Length of a chain of forks")
SESSION_SOURCES = Limit("session_sources", 64, "Transcript files imported into one session")
SOURCE_KEYS = Limit("source_keys", 256, "Session keys in one FindSources")
SILENT_RUN_HOURS = Limit(
    "silent_run_hours",
    24,
    "Time without activity in an imported run that never ended",
    "An import cancels the run",
)
LINE_BYTES = Limit("line_bytes", 128 * MIB, "One line of a transcript file")
JSON_TOKENS = Limit(
    "json_tokens", 2_000_000, "Strings, `{`, `[`, `,` and `:` in a transcript's line or a frame"
)
REPARSE_BYTES = Limit("reparse_bytes", 1024 * MIB, "The files of one session that is reparsed")
REPARSE_COMMIT_BYTES = Limit(
    "reparse_commit_bytes", 16 * MIB, "The revised messages that a reparse appends in one commit"
)
DOCUMENT_BYTES = Limit(
    "document_bytes", 256 * MIB, "A transcript that is read whole, or one session of a database"
)
DOCUMENT_TOKENS = Limit(
    "document_tokens", 16_000_000, "Strings, `{`, `[`, `,` and `:` in such a transcript"
)
DATABASE_LOG_BYTES = Limit(
    "database_log_bytes", 1024 * MIB, "The write-ahead log of a database that is imported"
)
UNPACKED_BYTES = Limit(
    "unpacked_bytes",
    256 * MIB,
    "Unpacked size of a `.zst` file, in addition to 1,000 times its packed size",
)
UNPACKED_LINES = Limit(
    "unpacked_lines", 100_000, "Lines in a `.zst` file, in addition to one for each packed byte"
)
QUERY_CHARS = Limit("query_chars", 1000, "The text of a search")
REGEX_INSTRUCTIONS = Limit("regex_instructions", 20_000, "A regular expression, once compiled")
FILTER_VALUES = Limit("filter_values", 64, "Kinds, states or event types in one filter")
SHARED_STATES = Limit("shared_states", 8, "Other sessions in which one append stores shared state")
FRAME_APPENDS = Limit("frame_appends", 256, "Appends in one frame of the append stream")

# What a query returns.
DEFAULT_PAGE_SIZE = 50
PAGE_ROWS = Limit("page_rows", 200, "Sessions or hits in a page (50 by default)")
USAGE_PAGE_ROWS = Limit("usage_page_rows", 5000, "Usage rows in a page (50 by default)")
SCORE_REPORT_ROWS = Limit("score_report_rows", 5000, "Rows in a page of a report of scores")
UNPRICED_MODELS = Limit(
    "unpriced_models", 20, "Unpriced models that a usage row names", "The smallest are left out"
)
BUDGETS = Limit("budgets", 1000, "Budgets in a tenant")
PAGE_MESSAGES = Limit("page_messages", 1000, "Messages or events in a page (50 by default)")
PAGE_BYTES = Limit("page_bytes", 3 * MIB, "Content in a page", "The page ends early")
ACTION_BYTES = Limit(
    "action_bytes",
    8 * MIB,
    "A tool call's arguments, or its result, when its actions are worked out",
    "The rest is not read, so the call may be listed as `other`",
)
SHELL_TOKENS = Limit(
    "shell_tokens",
    100_000,
    "Words and operators in a command line, outside its here-documents",
    "The files in the rest are not listed",
)
CALL_ACTIONS = Limit("call_actions", 10_000, "Actions of one tool call", "The rest are not listed")
SCAN_SECONDS = Limit(
    "scan_seconds", 1, "One page of a search that reads the log", "The page ends early"
)
REGEX_MATCH_BYTES = Limit(
    "regex_match_bytes",
    16 * KIB,
    "A regular expression's match in a text of over 64 KiB",
    "A longer match may be missed",
)

# What is taken from an OIDC issuer.
_REFUSED, _NO_ISSUER = "`unauthenticated`", "`identity_unavailable`"
OIDC_TOKEN_CHARS = Limit("oidc_token_chars", 16 * KIB, "An OIDC token", _REFUSED)
OIDC_SUBJECT_CHARS = Limit("oidc_subject_chars", 255, "An OIDC token's subject", _REFUSED)
OIDC_LEEWAY_SECONDS = Limit("oidc_leeway_seconds", 30, "Skew of an issuer's clock", _REFUSED)
OIDC_FETCH_SECONDS = Limit("oidc_fetch_seconds", 5, "Wait for an issuer's keys", _NO_ISSUER)
OIDC_ANSWER_BYTES = Limit("oidc_answer_bytes", 256 * KIB, "One response from an issuer", _NO_ISSUER)
OIDC_KEYS = Limit("oidc_keys", 100, "Keys of one issuer", _NO_ISSUER)
OIDC_KEYS_SECONDS = Limit(
    "oidc_keys_seconds", 300, "Age of an issuer's cached keys", "They are fetched again"
)
OIDC_REFETCH_SECONDS = Limit(
    "oidc_refetch_seconds",
    5,
    "Shortest time between two fetches of keys",
    "The last fetch's result is used",
)
OIDC_OUTAGE_SECONDS = Limit(
    "oidc_outage_seconds", 3600, "Age of cached keys while their issuer is unreachable", _NO_ISSUER
)

# What an export to Parquet holds and waits for.
EXPORT_FILE_EVENTS = Limit(
    "export_file_events", 250_000, "Events in one Parquet file", "The next file begins"
)
EXPORT_GROUP_BYTES = Limit(
    "export_group_bytes",
    16 * MIB,
    "Rows that an export holds in memory",
    "They are written to the file",
)
EXPORT_LOCK_SECONDS = Limit(
    "export_lock_seconds", 30, "Wait for another export to finish", "`overloaded`"
)

# What the OTLP receiver takes and waits for.
OTLP_BYTES = Limit("otlp_bytes", 20 * MIB, "One OTLP export, after decompression")
OTLP_RESOURCE_BYTES = Limit(
    "otlp_resource_bytes",
    64 * MIB,
    "An OTLP export's resources, counted once for each of their records about agents",
)
OTLP_MESSAGES = Limit(
    "otlp_messages",
    10_000,
    "Messages in one OTLP record, including the history",
    "The record is rejected, with `partial_success`",
)
OTLP_WAITING_BYTES = Limit(
    "otlp_waiting_bytes",
    512 * MIB,
    "One owner's OTLP records that are still to be assembled",
    "`overloaded`, and the exporter retries",
)
OTLP_GROUP_RECORDS = Limit(
    "otlp_group_records",
    10_000,
    "OTLP records of one trace or conversation that are assembled together",
    "The rest go in the next round",
)
OTLP_GROUP_BYTES = Limit(
    "otlp_group_bytes",
    64 * MIB,
    "OTLP records that are assembled together",
    "The rest go in the next round",
)
OTLP_BATCH_SECONDS = Limit(
    "otlp_batch_seconds",
    6,
    "Wait for a span's logs, or for a log's span",
    "What has arrived is recorded",
)
OTLP_WAIT_SECONDS = Limit(
    "otlp_wait_seconds",
    300,
    "Wait for a tool's result, or for a silent trace to name its conversation",
    "What has arrived is recorded",
)
OTLP_TURN_SECONDS = Limit(
    "otlp_turn_seconds",
    3600,
    "Wait for an active trace to name its conversation",
    "The trace becomes a session of its own",
)
OTLP_REWRITE_MESSAGES = Limit(
    "otlp_rewrite_messages",
    1000,
    "Messages that are appended to put a late one in its place",
    "The late message goes at the end",
)

# Checkpoints and bundles.
NOTE_BYTES = Limit("note_bytes", 128 * KIB, "A signed checkpoint", "`checkpoint_untrusted`")
BUNDLE_LINE_BYTES = Limit("bundle_line_bytes", 16 * MIB, "A bundle's line", "`verification_failed`")
BUNDLE_SESSIONS = Limit("bundle_sessions", 10_000, "Sessions that a bundle holds or lists")
STATEMENT_BYTES = Limit(
    "statement_bytes", 8 * MIB, "A bundle's statement of its sessions and withheld versions"
)
WITHHELD_MESSAGES = Limit(
    "withheld_messages", 256, "Messages that a request withholds from a bundle"
)
MATTER_SESSIONS = Limit("matter_sessions", 50_000, "Sessions in one legal matter")
MANIFEST_BYTES = Limit("manifest_bytes", 64 * MIB, "A matter's manifest", "`verification_failed`")
SIGNATURE_SECONDS = Limit(
    "signature_seconds", 300, "An export's wait for a checkpoint", "`not_signed_yet`"
)
VERIFIED_EVENTS = Limit(
    "verified_events", 2_000_000, "Events in a log that a gateway verifies on request"
)
# Each handover is a signature line of later checkpoints, and Go's sumdb/note reads only 100 lines.
KEY_HANDOVERS = Limit("key_handovers", 64, "Rotations of a log's signing key")
RECENT_CHECKPOINTS = Limit(
    "recent_checkpoints",
    100,
    "Recent checkpoints, all of which are kept",
    "16 older checkpoints are kept for each doubling of the log",
)
POLICY_BYTES = Limit("policy_bytes", 128 * KIB, "A witness policy")
POLICY_NAMES = Limit("policy_names", 128, "Witnesses and groups in a witness policy")
_AWAY = "The anchor is reported as away"
ANCHOR_SECONDS = Limit("anchor_seconds", 10, "Sending a checkpoint to one anchor", _AWAY)
ANCHOR_ANSWER_BYTES = Limit("anchor_answer_bytes", 64 * KIB, "An anchor's answer", _AWAY)
ANCHOR_WAIT_SECONDS = Limit(
    "anchor_wait_seconds",
    3,
    "A requested checkpoint's wait for the anchors",
    "It is returned without their receipts",
)
ANCHOR_RETRY_SECONDS = Limit(
    "anchor_retry_seconds", 15, "The pause after an anchor was away or refused", "It is tried again"
)
COSIGNATURE_SECONDS = Limit(
    "cosignature_seconds", 600, "Age of the newest checkpoint's cosignature", "It is renewed"
)
TIMESTAMP_BYTES = Limit("timestamp_bytes", 64 * KIB, "An RFC 3161 timestamp", "It does not verify")
ROOTS_BYTES = Limit("roots_bytes", MIB, "A file of timestamp authorities' certificates")
RECENT_TIMESTAMP_HOURS = Limit(
    "recent_timestamp_hours",
    24,
    "Recent hours, all of whose timestamps are kept",
    "The last timestamp of each earlier hour is kept",
)
CLOCK_SKEW_SECONDS = Limit(
    "clock_skew_seconds",
    10,
    "How much later than its timestamp an event's recorded time may be",
    "The time is reported as contradicted",
)
BUCKET_SECONDS = Limit(
    "bucket_seconds", 20, "Silence from an S3 bucket, on each of two attempts", "`unavailable`"
)
RECHECK_EVENTS = Limit(
    "recheck_events",
    16_384,
    "Signed events that the signer hashes again in one round",
    "The next round continues from there",
)

# What the server holds and waits for.
OPEN_CALLS = Limit(
    "open_calls",
    256,
    "Unanswered tool calls whose names a session remembers",
    "The oldest call is forgotten, so its result must give the tool's name",
)
QUEUED_COMMANDS = Limit(
    "queued_commands", 4096, "Commands in progress in one process", "`overloaded`"
)
SERVER_THREADS = Limit(
    "server_threads",
    6,
    "Threads that serve calls, each with up to two connections",
    "Further calls queue",
)
COMMIT_EVENTS = Limit(
    "commit_events", 4096, "Events in a group commit", "The rest go in the next commit"
)
COMMAND_ATTEMPTS = Limit(
    "command_attempts",
    20,
    "Attempts at a command that conflicts with other processes' writes",
    "`overloaded`",
)
LOCK_SECONDS = Limit("lock_seconds", 30, "Wait for the write lock", "`overloaded`")
SILENCE_SECONDS = Limit(
    "silence_seconds",
    20,
    "Time for which a process that holds a PostgreSQL lock may be unresponsive",
    "It loses the lock, and another process takes over",
)
DATABASE_SECONDS = Limit("database_seconds", 120, "Wait for PostgreSQL to answer", "`unavailable`")
RECOVERY_SECONDS = Limit(
    "recovery_seconds", 30, "A starting process's wait for a check or a recovery", "`unavailable`"
)
KEPT_WITHDRAWALS = Limit(
    "kept_withdrawals",
    1000,
    "Recent ledger entries that a process keeps in memory",
    "The oldest is dropped",
)
STANDBY_SECONDS = Limit(
    "standby_seconds", 2, "A commit's wait for a synchronous standby", "`/readyz` fails"
)
STAND_IN_BYTES = Limit(
    "stand_in_bytes", 1024 * MIB, "A read model kept in memory on a full disk", "`storage_full`"
)
SWITCH_SECONDS = Limit(
    "switch_seconds", 600, "A rebuild's wait for long readers, such as a backup", "`overloaded`"
)
PUBLISH_SECONDS = Limit(
    "publish_seconds",
    10,
    "Wait for Kafka to acknowledge a batch, beyond the time that a broker may hold a request",
    "The relay starts again from that batch",
)
CONSUME_RECORDS = Limit(
    "consume_records", 500, "Records in a consumer's batch", "The rest go in the next batch"
)
CONSUME_SECONDS = Limit(
    "consume_seconds", 30, "A consumer's wait for an answer from Kafka", "`kafka_unavailable`"
)
KEY_PROVIDER_SECONDS = Limit(
    "key_provider_seconds", 5, "Wait for a key provider's answer", "`key_provider_unavailable`"
)
KEY_PROVIDER_CALLS = Limit(
    "key_provider_calls",
    64,
    "Concurrent calls to a key provider",
    "The next call waits for up to `key_provider_seconds`",
)
WRAPPED_KEY_BYTES = Limit(
    "wrapped_key_bytes",
    8 * KIB,
    "A key that a key provider has wrapped",
    "`master_key_unavailable`",
)
CATCH_UP_SECONDS = Limit(
    "catch_up_seconds", 10, "A query's wait for a read model to catch up", "`projection_behind`"
)
DRAIN_SECONDS = Limit(
    "drain_seconds", 10, "Wait for calls in progress at shutdown", "They are cancelled"
)
CACHED_SESSIONS = Limit(
    "cached_sessions",
    1024,
    "Aggregates, and keys, cached in memory",
    "An evicted one is loaded again when needed",
)
TAIL_BYTES = Limit(
    "tail_bytes",
    16 * MIB,
    "Recent events kept in memory for watchers",
    "A slow watcher reads the log instead",
)
IDEMPOTENCY_HOURS = Limit(
    "idempotency_hours", 7 * 24, "Life of an idempotency key", "The key counts as new"
)
ORPHAN_HOURS = Limit("orphan_hours", 24, "Life of a blob that no event refers to", "It is deleted")

# Runs. A prompt or a schedule may override the first five.
RUN_TURNS = Limit("run_turns", 500, "Responses of the model in a run", "`turn_limit`")
RUN_TOOL_CALLS = Limit("run_tool_calls", 2000, "Tool calls in a run", "`tool_call_limit`")
RUN_FAILURES = Limit("run_failures", 20, "Failed tool calls in a row", "`failure_limit`")
RUN_TOKENS = Limit(
    "run_tokens", 10_000_000, "Tokens in a run, not counting cache reads", "`token_limit`"
)
RUN_SECONDS = Limit(
    "run_seconds", 3600, "A run's duration, from when a runner claims it", "`time_limit`"
)
RUN_SUBAGENTS = Limit("run_subagents", 256, "Subagents of one run")
WAITING_STEERS = Limit("waiting_steers", 32, "Steers that wait in a session")
OPEN_INTERACTIONS = Limit("open_interactions", 32, "Interactions that are open in a session")
OFFERED_NAMES = Limit(
    "offered_names", 1000, "A harness's models or commands, or a question's choices"
)
FORM_FIELDS = Limit(
    "form_fields",
    100,
    "Fields in a form that an agent asks a person to fill in",
    "The form is recorded, and a runner declines it",
)
OFFER_BYTES = Limit("offer_bytes", MIB, "A runner's offer: the description of all its harnesses")
OFFER_SECONDS = Limit(
    "offer_seconds", 15, "Time since a runner's last offer", "Its harnesses count as offline"
)
OFFER_HOURS = Limit(
    "offer_hours", 7 * 24, "Time for which an offline runner's offer is kept", "It is forgotten"
)
POLL_SECONDS = Limit(
    "poll_seconds", 3, "A runner's wait for a run or an instruction", "The runner polls again"
)
STOP_SECONDS = Limit(
    "stop_seconds", 60, "Time that a runner has to stop a run", "The server ends the run"
)
UNSEEN_MESSAGES = Limit(
    "unseen_messages",
    50,
    "Messages added to a session that its agent has not seen",
    "The agent is handed the whole history instead of being resumed",
)
HANDOVER_CHARS = Limit(
    "handover_chars",
    300_000,
    "History handed to a new agent",
    "The oldest messages are left out, with a note",
)
FRAME_BYTES = Limit("frame_bytes", 32 * MIB, "One line from an agent", "`agent_flooded`")
AGENT_BYTES = Limit("agent_bytes", 256 * MIB, "An agent's output in one run", "`agent_flooded`")
AGENT_FRAMES = Limit("agent_frames", 500_000, "An agent's lines in one run", "`agent_flooded`")
STRAY_LINES = Limit("stray_lines", 20, "Lines in one run that are not ACP", "`agent_garbled`")
SPOOL_BYTES = Limit(
    "spool_bytes", 1024 * MIB, "A home's spool", "The recorder warns that it is losing entries"
)

# The client, and its adapters for agent frameworks.
MIRRORED_SESSIONS = Limit(
    "mirrored_sessions",
    128,
    "Sessions that an adapter keeps in memory",
    "An evicted session is read again when needed",
)
MIRRORED_BYTES = Limit(
    "mirrored_bytes",
    256 * MIB,
    "Size of an adapter's cached sessions, except the last one used",
    "An evicted session is read again when needed",
)
MIRROR_SECONDS = Limit(
    "mirror_seconds",
    5,
    "A Claude session store's wait for the server",
    "The batch stays in the spool",
)
FORK_SECONDS = Limit(
    "fork_seconds",
    35,
    "Time that `fork()` waits for a client's work to finish",
    "The child process cannot open a store",
)

# Components.
START_SECONDS = Limit(
    "start_seconds", 30, "Time to start a plugin's component", "The component counts as failed"
)
RELEASE_SECONDS = Limit(
    "release_seconds",
    30,
    "Time to release one resource of a component that is stopping",
    "It is reported as leaked",
)
OLD_GENERATIONS = Limit(
    "old_generations", 16, "Earlier configurations that are still in use by runs after a reload"
)

# Time travel.
REFOLDED_SESSIONS = Limit(
    "refolded_sessions", 2000, "Sessions that have changed since the time that a list asks for"
)
TREE_SESSIONS = Limit(
    "tree_sessions", 500, "Sessions in a tree", "The rest are left out, and marked"
)
DIFF_TURNS = Limit("diff_turns", 50, "Differing turns that a diff shows", "The rest are counted")
DIFF_CHARS = Limit("diff_chars", 2000, "Each text of a turn in a diff", "It is cut")
REPLAY_TURNS = Limit("replay_turns", 200, "Turns that one replay sends")
CASE_BYTES = Limit("case_bytes", 64 * MIB, "The file of a case")
TOOL_CHARS = Limit(
    "tool_chars", 24_000, "One result of an MCP tool", "The next call continues from there"
)

# Schedules.
SCHEDULE_PROMPT_CHARS = Limit("schedule_prompt_chars", 20_000, "A schedule's prompt")
RESULT_CHARS = Limit(
    "result_chars", 20_000, "A fire's result, when it is passed on", "It is cut, with a note"
)
RUNNING_FIRES = Limit(
    "running_fires", 16, "Fires of one schedule that run at once", "The scheduled time is skipped"
)
SKIPPED_SLOTS = Limit(
    "skipped_slots", 5000, "Missed times that one event records", "Another event records the rest"
)

# Proposals and memory.
MEMORY_KEY_CHARS = Limit("memory_key_chars", 200, "A fact's key, or a skill's name")
MEMORY_VALUE_CHARS = Limit("memory_value_chars", 16_000, "A fact's value, or a skill's body")
MEMORY_KEYS = Limit("memory_keys", 2000, "Active facts and skills of a project, or of a person")
MEMORY_PROJECTS = Limit("memory_projects", 500, "Projects in which an owner has memory")
PLAN_OPERATIONS = Limit("plan_operations", 16, "Operations in one proposal")
EVIDENCE = Limit("evidence", 16, "Pieces of evidence for one proposal")
QUOTE_CHARS = Limit("quote_chars", 500, "The quotation from a piece of evidence", "It is cut")
CANDIDATES = Limit(
    "candidates", 20, "Candidate proposals from one reflection attempt", "`malformed_answer`"
)
RECALL_CHARS = Limit(
    "recall_chars",
    40_000,
    "Memory given to a session",
    "The oldest revisions are left out, and counted",
)
ERRAND_SECONDS = Limit(
    "errand_seconds",
    3600,
    "Duration of a reflection or a summary, including its time in the queue",
    "`time_limit`",
)
NAMED_PRINCIPALS = Limit("named_principals", 200, "A tenant's reviewers, or a service's callers")

# Services.
INSTRUCTION_CHARS = Limit("instruction_chars", 20_000, "A service's instruction")
CONTEXT_CHARS = Limit("context_chars", 100_000, "A service's context", "`context_too_large`")
MESSAGE_BYTES = Limit("message_bytes", 64 * KIB, "A message to a service")
WAITING_REQUESTS = Limit(
    "waiting_requests", 32, "Service messages that wait in one session", "`service_busy`"
)
SERVICE_RUNS = Limit("service_runs", 256, "A service's sessions that have a run", "`service_busy`")
REPLY_CHARS = Limit(
    "reply_chars", 500_000, "An agent's answer that the server reads", "It is cut, with a note"
)
REPLY_SECONDS = Limit(
    "reply_seconds", 30, "One call's wait for a reply", "The call returns the reply's current state"
)

# The HTTP port, and the console on it.
BODY_SECONDS = Limit("body_seconds", 30, "Wait for a request's body", "`invalid_argument`")
HEARTBEAT_SECONDS = Limit(
    "heartbeat_seconds", 15, "Idle time of a server-sent event stream", "A comment is sent"
)
IDLE_SECONDS = Limit("idle_seconds", 620, "Life of an idle HTTP connection", "It is closed")
FORM_BYTES = Limit("form_bytes", MIB, "A form in the console")
LINK_SECONDS = Limit("link_seconds", 600, "Life of a sign-in link", "`unauthenticated`")
VISIT_SECONDS = Limit(
    "visit_seconds", 12 * 3600, "Life of a sign-in to the console", "`unauthenticated`"
)
OIDC_VISIT_SECONDS = Limit(
    "oidc_visit_seconds", 3600, "Life of a sign-in to the console through OIDC", "`unauthenticated`"
)
MARKDOWN_CHARS = Limit(
    "markdown_chars", 20_000, "A text that is rendered as Markdown", "It is shown as plain text"
)
COLOURED_CHARS = Limit(
    "coloured_chars",
    6000,
    "A block of code that gets syntax highlighting",
    "It is shown without highlighting",
)
COLOURING_MILLIS = Limit(
    "colouring_millis",
    100,
    "Processor time to highlight one block of code",
    "It is shown without highlighting",
)

# The read models of plugins, and differential replay.
PLUGIN_TEXT_CHARS = Limit("plugin_text_chars", 16_000, "A text in a plugin's table", "It is cut")
PLUGIN_KEY_CHARS = Limit(
    "plugin_key_chars", 200, "A text in the key or an index of a plugin's table", "It is cut"
)
PLUGIN_QUERY_SECONDS = Limit("plugin_query_seconds", 10, "One page of a plugin's query")
RULES_BYTES = Limit("rules_bytes", MIB, "A file of rules for `projections diff`")

# Credentials, and the record of their use.
TOKEN_DAYS = Limit("token_days", 90, "Life of an API token, by default", "`unauthenticated`")
CREDENTIAL_SECONDS = Limit(
    "credential_seconds",
    1,
    "Time for which a gateway caches its check of a token",
    "The token is checked again",
)
TOKEN_USE_SECONDS = Limit(
    "token_use_seconds",
    60,
    "Time by which the recorded last use of a token may be behind",
    "The next use is recorded",
)
PERSON_COLLECTORS = Limit(
    "person_collectors",
    500,
    "Hosts that the fleet lists for one person, and unexpired tokens that the person has enrolled",
)
GROUP_NAME_CHARS = Limit(
    "group_name_chars", 255, "A group's name", "`limit_exceeded`; in an OIDC claim it is skipped"
)
PERSON_MEMBERSHIPS = Limit(
    "person_memberships", 1000, "One person's past and present memberships, when an admin adds one"
)
OIDC_COLLECTOR_DAYS = Limit(
    "oidc_collector_days",
    7,
    "Life of a collector's token after the OIDC issuer last vouched for its person",
    "`unauthenticated`",
)
COLLECTOR_HEARTBEAT_SECONDS = Limit(
    "collector_heartbeat_seconds",
    60,
    "Time between a collector's heartbeats",
    "It sends the next one",
)
SILENT_COLLECTOR_MINUTES = Limit(
    "silent_collector_minutes",
    15,
    "Time since a collector's last heartbeat",
    "The fleet shows it as silent",
)
HEARTBEAT_FAILURES = Limit(
    "heartbeat_failures", 20, "Failed files that a heartbeat names", "The rest are counted"
)
HEARTBEAT_CHARS = Limit(
    "heartbeat_chars", 500, "A path, a reason or a version in a heartbeat", "It is cut"
)
ASKED_CHARS = Limit(
    "asked_chars",
    4000,
    "One field of a request, as JSON, in an audit event",
    "The event holds the start of it, as `cut_json`",
)
LIKE_READS_SECONDS = Limit(
    "like_reads_seconds",
    60,
    "Time for which one audit event covers an actor's repeats of the same read",
    "Another event is recorded",
)
RECORDED_DENIALS = Limit(
    "recorded_denials",
    10,
    "Refusals that are recorded per minute for one actor",
    "The rest are only counted, in the next event",
)
PURGED_TEXT_CHARS = Limit("purged_text_chars", 5000, "A text that is purged")
PURGED_TEXT_EVENTS = Limit(
    "purged_text_events",
    1000,
    "Events that have a purged text in which the scanner sees no secret",
    "Nothing is masked without `--even-if-common`",
)
PURGED_SHORT_TEXT_EVENTS = Limit(
    "purged_short_text_events",
    20,
    "Events that have such a text, if it has fewer than 16 characters",
    "Nothing is masked without `--even-if-common`",
)
LISTED_SURVIVORS = Limit(
    "listed_survivors",
    1000,
    "Streams that an erasure's receipt lists as not fully erased",
    "The rest are counted",
)
CLEANUP_SESSIONS = Limit(
    "cleanup_sessions", 2000, "Sessions in one cleanup", "The next cleanup deletes the rest"
)
PLAN_SECONDS = Limit("plan_seconds", 900, "Life of a cleanup's plan", "`plan_stale`")
SCANNED_EVENTS = Limit(
    "scanned_events",
    100_000,
    "Events examined for one filtered page of the log",
    "The page ends early",
)
