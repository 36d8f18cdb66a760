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
        """For input that is not counted to its end."""
        said = f"The limit {self.name} is {self.value}, and this input has at least {counted}."
        raise LimitExceeded(said, limit=self.name, maximum=self.value, actual=counted)


# What a caller may send.
BATCH_ENTRIES = Limit("batch_entries", 1000, "Entries in one append")
REQUEST_BYTES = Limit("request_bytes", 16 * MIB, "One request, not counting its blobs")
REQUEST_ELEMENTS = Limit(
    "request_elements", 1_200_000, "Items in all of a request's lists; an unknown field is 10"
)
REQUEST_FIELDS = Limit(
    "request_fields", 256, "Fields in a form or a JSON object; unknown ones in a protobuf message"
)
LARGE_REQUEST_ELEMENTS = Limit(
    "large_request_elements", 10_000, "Items in a request", "It waits for other such requests"
)
TOKENLESS_BYTES = Limit("tokenless_bytes", 4 * KIB, "A request to gRPC's health or reflection")
HEADER_BYTES = Limit("header_bytes", 64 * KIB, "A request's headers", "The transport refuses it")
MESSAGE_PARTS = Limit("message_parts", 1000, "Parts in one message")
EVENT_BYTES = Limit("event_bytes", 512 * KIB, "One event before compression, without its blobs")
INLINE_BYTES = Limit("inline_bytes", 128 * KIB, "Bodies inside one event", "The rest become blobs")
BLOB_BYTES = Limit("blob_bytes", 256 * MIB, "One blob: a text, an image or a side file")
BLOB_CHUNK_BYTES = Limit("blob_chunk_bytes", MIB, "One chunk of a blob", "The next chunk begins")
OUTPUT_BYTES = Limit("output_bytes", 2 * MIB, "All the chunks of one streamed message")
CHUNK_CHARS = Limit("chunk_chars", 64_000, "One chunk of streamed output, or a run's error")
OPEN_OUTPUTS = Limit("open_outputs", 16, "Messages being streamed at once in a session")
META_BYTES = Limit("meta_bytes", 8 * KIB, "A session's `meta`")
TITLE_CHARS = Limit("title_chars", 1000, "A title that is given")
DERIVED_TITLE_CHARS = Limit("derived_title_chars", 120, "A title from a prompt", "It is cut")
PREVIEW_CHARS = Limit("preview_chars", 200, "A preview in the inventory", "It is cut")
LABELS = Limit("labels", 32, "Labels on a session")
NAME_CHARS = Limit("name_chars", 1024, "A key, an id, a label or a name")
NESTING = Limit("nesting", 200, "Depth of a JSON record, or of tool arguments given as an object")
FORK_DEPTH = Limit("fork_depth", 64, "Forks of forks")
SESSION_SOURCES = Limit("session_sources", 64, "Transcript files imported into one session")
SILENT_RUN_HOURS = Limit(
    "silent_run_hours", 24, "Silence of an imported run that has no end", "An import cancels it"
)
LINE_BYTES = Limit("line_bytes", 128 * MIB, "One line of a transcript file")
JSON_TOKENS = Limit(
    "json_tokens", 2_000_000, "Strings, `{`, `[`, `,` and `:` in a transcript's line or a frame"
)
UNPACKED_BYTES = Limit(
    "unpacked_bytes", 256 * MIB, "What a `.zst` file unpacks to, beyond 1,000 times its size"
)
UNPACKED_LINES = Limit(
    "unpacked_lines", 100_000, "Lines in a `.zst` file, beyond one for each of its bytes"
)
QUERY_CHARS = Limit("query_chars", 1000, "The text of a search")
FILTER_VALUES = Limit("filter_values", 64, "Kinds, states or event types in one filter")
SHARED_STATES = Limit("shared_states", 8, "Other sessions that one append puts state in")
FRAME_APPENDS = Limit("frame_appends", 256, "Appends in one frame of the append stream")

# What a query returns.
DEFAULT_PAGE_SIZE = 50
PAGE_ROWS = Limit("page_rows", 200, "Sessions, hits or usage rows in a page (50 by default)")
PAGE_MESSAGES = Limit("page_messages", 1000, "Messages or events in a page (50 by default)")
PAGE_BYTES = Limit("page_bytes", 3 * MIB, "Content in a page", "The page ends early")

# What is taken from an OIDC issuer.
_REFUSED, _NO_ISSUER = "`unauthenticated`", "`identity_unavailable`"
OIDC_TOKEN_CHARS = Limit("oidc_token_chars", 16 * KIB, "An OIDC token", _REFUSED)
OIDC_SUBJECT_CHARS = Limit("oidc_subject_chars", 255, "An OIDC token's subject", _REFUSED)
OIDC_LEEWAY_SECONDS = Limit("oidc_leeway_seconds", 30, "Skew of an issuer's clock", _REFUSED)
OIDC_FETCH_SECONDS = Limit("oidc_fetch_seconds", 5, "Wait for an issuer's keys", _NO_ISSUER)
OIDC_ANSWER_BYTES = Limit("oidc_answer_bytes", 256 * KIB, "One answer of an issuer", _NO_ISSUER)
OIDC_KEYS = Limit("oidc_keys", 100, "Keys of one issuer", _NO_ISSUER)
OIDC_KEYS_SECONDS = Limit("oidc_keys_seconds", 300, "Age of an issuer's keys", "Fetched again")
OIDC_REFETCH_SECONDS = Limit(
    "oidc_refetch_seconds", 5, "Least pause between fetches of keys", "The last outcome stands"
)
OIDC_OUTAGE_SECONDS = Limit(
    "oidc_outage_seconds", 3600, "Age of keys that cannot be fetched again", _NO_ISSUER
)

# What an export to Parquet holds and waits for.
EXPORT_FILE_EVENTS = Limit("export_file_events", 250_000, "Events in a file", "The next one begins")
EXPORT_GROUP_BYTES = Limit("export_group_bytes", 16 * MIB, "Rows in memory", "They are written")
EXPORT_LOCK_SECONDS = Limit("export_lock_seconds", 30, "Wait for another export", "`overloaded`")

# Checkpoints and bundles.
NOTE_BYTES = Limit("note_bytes", 128 * KIB, "A signed checkpoint", "`checkpoint_untrusted`")
BUNDLE_LINE_BYTES = Limit("bundle_line_bytes", 2 * MIB, "A bundle's line", "`verification_failed`")
WITHHELD_MESSAGES = Limit("withheld_messages", 256, "Messages named to withhold from a bundle")
VERIFIED_EVENTS = Limit("verified_events", 2_000_000, "A log that a gateway verifies on request")
RECENT_CHECKPOINTS = Limit(
    "recent_checkpoints", 100, "Checkpoints that are all kept", "16 stay per doubling of the log"
)
RECHECK_EVENTS = Limit(
    "recheck_events", 16_384, "Signed events that the signer rehashes a round", "The next goes on"
)

# What the server holds and waits for.
OPEN_CALLS = Limit(
    "open_calls",
    256,
    "Unanswered tool calls whose names a session remembers",
    "The oldest call's result must name its own tool",
)
QUEUED_COMMANDS = Limit("queued_commands", 4096, "Commands under way in a process", "`overloaded`")
SERVER_THREADS = Limit(
    "server_threads", 6, "Threads, each with up to two connections, for calls", "Calls queue"
)
COMMIT_EVENTS = Limit("commit_events", 4096, "Events in a group commit", "The rest go in the next")
COMMAND_ATTEMPTS = Limit(
    "command_attempts", 20, "Times that other processes may overtake a command", "`overloaded`"
)
LOCK_SECONDS = Limit("lock_seconds", 30, "Wait for the write lock", "`overloaded`")
SILENCE_SECONDS = Limit(
    "silence_seconds",
    20,
    "Silence of a process that holds a lock in PostgreSQL",
    "It loses the lock, and another goes on",
)
DATABASE_SECONDS = Limit("database_seconds", 120, "Wait for PostgreSQL to answer", "`unavailable`")
RECOVERY_SECONDS = Limit(
    "recovery_seconds", 30, "A starting process's wait for a check or a recovery", "`unavailable`"
)
KEPT_WITHDRAWALS = Limit(
    "kept_withdrawals",
    1000,
    "Ledger entries that a process remembers",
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
    "Wait for Kafka to acknowledge a batch, beyond a request that a broker holds",
    "A relay starts again from it",
)
CONSUME_RECORDS = Limit(
    "consume_records", 500, "Records in a consumer's batch", "The rest go in the next"
)
CONSUME_SECONDS = Limit(
    "consume_seconds", 30, "A consumer's wait for an answer from Kafka", "`kafka_unavailable`"
)
KEY_PROVIDER_SECONDS = Limit(
    "key_provider_seconds", 5, "Wait for a key provider's answer", "`key_provider_unavailable`"
)
KEY_PROVIDER_CALLS = Limit(
    "key_provider_calls", 64, "Calls to it at once", "The next waits for `key_provider_seconds`"
)
WRAPPED_KEY_BYTES = Limit(
    "wrapped_key_bytes", 8 * KIB, "A key that it has wrapped", "`master_key_unavailable`"
)
CATCH_UP_SECONDS = Limit("catch_up_seconds", 10, "Wait for a read model", "`projection_behind`")
DRAIN_SECONDS = Limit("drain_seconds", 10, "Wait for calls at shutdown", "They are cancelled")
CACHED_SESSIONS = Limit("cached_sessions", 1024, "Aggregates, and keys, in memory", "Reloaded")
TAIL_BYTES = Limit(
    "tail_bytes", 16 * MIB, "Recent events in memory", "A slow watcher reads the log instead"
)
IDEMPOTENCY_HOURS = Limit(
    "idempotency_hours", 7 * 24, "Life of an idempotency key", "The key counts as new"
)
ORPHAN_HOURS = Limit("orphan_hours", 24, "Life of a blob that no event refers to", "It is swept")

# Runs. A prompt or a schedule may set others in place of the first five.
RUN_TURNS = Limit("run_turns", 500, "Responses of the model in a run", "`turn_limit`")
RUN_TOOL_CALLS = Limit("run_tool_calls", 2000, "Tool calls in a run", "`tool_call_limit`")
RUN_FAILURES = Limit("run_failures", 20, "Failed tool calls in a row", "`failure_limit`")
RUN_TOKENS = Limit("run_tokens", 10_000_000, "Tokens in a run, but cache reads", "`token_limit`")
RUN_SECONDS = Limit("run_seconds", 3600, "A run's time, from its claim", "`time_limit`")
RUN_SUBAGENTS = Limit("run_subagents", 256, "Subagents of one run")
WAITING_STEERS = Limit("waiting_steers", 32, "Steers that wait in a session")
OPEN_INTERACTIONS = Limit("open_interactions", 32, "Interactions that are open in a session")
OFFERED_NAMES = Limit("offered_names", 1000, "A harness's models or commands; a question's choices")
FORM_FIELDS = Limit(
    "form_fields", 100, "Fields in an agent's form", "It is kept; a runner declines"
)
OFFER_BYTES = Limit("offer_bytes", MIB, "All that one runner offers")
OFFER_SECONDS = Limit("offer_seconds", 15, "Silence of a runner", "Its harnesses are offline")
OFFER_HOURS = Limit("offer_hours", 7 * 24, "Life of an offer that is offline", "It is forgotten")
POLL_SECONDS = Limit("poll_seconds", 3, "A runner's wait for a run or an order", "It asks again")
STOP_SECONDS = Limit("stop_seconds", 60, "A runner's time to stop a run", "The server ends it")
UNSEEN_MESSAGES = Limit(
    "unseen_messages", 50, "Messages added behind an agent's back", "It gets a whole handover"
)
HANDOVER_CHARS = Limit(
    "handover_chars", 300_000, "History handed to a new agent", "The oldest is left out, and marked"
)
FRAME_BYTES = Limit("frame_bytes", 32 * MIB, "One line from an agent", "`agent_flooded`")
AGENT_BYTES = Limit("agent_bytes", 256 * MIB, "An agent's output in one run", "`agent_flooded`")
AGENT_FRAMES = Limit("agent_frames", 500_000, "An agent's lines in one run", "`agent_flooded`")
STRAY_LINES = Limit("stray_lines", 20, "Lines in one run that are not ACP", "`agent_garbled`")
SPOOL_BYTES = Limit("spool_bytes", 1024 * MIB, "A home's spool", "The recorder warns of its loss")

# The client, and its adapters for agent frameworks.
MIRRORED_SESSIONS = Limit(
    "mirrored_sessions", 128, "Sessions that an adapter keeps in memory", "Read again"
)
MIRRORED_BYTES = Limit("mirrored_bytes", 256 * MIB, "All of those but the last used", "Read again")
MIRROR_SECONDS = Limit(
    "mirror_seconds", 5, "A Claude store's wait for the server", "The batch stays in the spool"
)
FORK_SECONDS = Limit(
    "fork_seconds", 35, "The wait of `fork()` for a client's work", "The child cannot open a store"
)

# Components.
START_SECONDS = Limit("start_seconds", 30, "Starting a plugin's component", "It has failed")
RELEASE_SECONDS = Limit("release_seconds", 30, "Releasing one effect", "It is reported as leaked")
OLD_GENERATIONS = Limit("old_generations", 16, "Replaced generations that still have runs")

# Time travel.
REFOLDED_SESSIONS = Limit(
    "refolded_sessions", 2000, "Sessions in a past list that have changed since"
)
TREE_SESSIONS = Limit(
    "tree_sessions", 500, "Sessions in a tree", "The rest are left out, and marked"
)
DIFF_TURNS = Limit("diff_turns", 50, "Differing turns that a diff shows", "The rest are counted")
DIFF_CHARS = Limit("diff_chars", 2000, "A text of a turn in a diff", "It is cut")
REPLAY_TURNS = Limit("replay_turns", 200, "Turns that one replay sends")
TOOL_CHARS = Limit("tool_chars", 24_000, "One answer of an MCP tool", "The next call goes on")

# Schedules.
SCHEDULE_PROMPT_CHARS = Limit("schedule_prompt_chars", 20_000, "A schedule's prompt")
RESULT_CHARS = Limit("result_chars", 20_000, "A fire's result, when passed on", "Cut, and marked")
RUNNING_FIRES = Limit("running_fires", 16, "Fires of one schedule at once", "The slot is skipped")
SKIPPED_SLOTS = Limit("skipped_slots", 5000, "Missed slots in one record", "Another follows")

# Proposals and memory.
MEMORY_KEY_CHARS = Limit("memory_key_chars", 200, "A fact's key, or a skill's name")
MEMORY_VALUE_CHARS = Limit("memory_value_chars", 16_000, "A fact's value, or a skill's body")
MEMORY_KEYS = Limit("memory_keys", 2000, "Active facts and skills of a project, or of a person")
MEMORY_PROJECTS = Limit("memory_projects", 500, "Projects in which an owner has memory")
PLAN_OPERATIONS = Limit("plan_operations", 16, "Operations in one proposal")
EVIDENCE = Limit("evidence", 16, "Pieces of evidence for one proposal")
QUOTE_CHARS = Limit("quote_chars", 500, "What is shown of a piece of evidence", "It is cut")
CANDIDATES = Limit("candidates", 20, "Candidates from one attempt", "`malformed_answer`")
RECALL_CHARS = Limit(
    "recall_chars", 40_000, "Memory given to a session", "The oldest is left out, and counted"
)
ERRAND_SECONDS = Limit(
    "errand_seconds", 3600, "A reflection or a summary, with its time in the queue", "`time_limit`"
)
NAMED_PRINCIPALS = Limit("named_principals", 200, "A tenant's reviewers; a service's callers")

# Services.
INSTRUCTION_CHARS = Limit("instruction_chars", 20_000, "A service's instruction")
CONTEXT_CHARS = Limit("context_chars", 100_000, "A service's context", "`context_too_large`")
MESSAGE_BYTES = Limit("message_bytes", 64 * KIB, "A message to a service")
WAITING_REQUESTS = Limit("waiting_requests", 32, "Messages waiting in a session", "`service_busy`")
SERVICE_RUNS = Limit("service_runs", 256, "A service's sessions that have a run", "`service_busy`")
REPLY_CHARS = Limit("reply_chars", 500_000, "An answer that the server reads", "Cut, and marked")
REPLY_SECONDS = Limit("reply_seconds", 30, "One call's wait for a reply", "It gives the state")

# The HTTP port, and the console on it.
BODY_SECONDS = Limit("body_seconds", 30, "Wait for a request's body", "`invalid_argument`")
HEARTBEAT_SECONDS = Limit(
    "heartbeat_seconds", 15, "Silence of an event stream", "A comment is sent"
)
IDLE_SECONDS = Limit("idle_seconds", 620, "Life of an idle HTTP connection", "It is closed")
FORM_BYTES = Limit("form_bytes", MIB, "A form in the console")
LINK_SECONDS = Limit("link_seconds", 600, "Life of a link that signs in", "`unauthenticated`")
VISIT_SECONDS = Limit("visit_seconds", 12 * 3600, "Life of a sign-in", "`unauthenticated`")
OIDC_VISIT_SECONDS = Limit("oidc_visit_seconds", 3600, "Life of one by OIDC", "`unauthenticated`")
MARKDOWN_CHARS = Limit("markdown_chars", 20_000, "A text that is rendered", "It is shown as typed")
COLOURED_CHARS = Limit("coloured_chars", 6000, "A block of code that is coloured", "It is plain")
COLOURING_MILLIS = Limit(
    "colouring_millis", 100, "Processor time to colour one block", "It is plain"
)

# The read models of plugins, and differential replay.
PLUGIN_TEXT_CHARS = Limit("plugin_text_chars", 16_000, "A text in a plugin's table", "It is cut")
PLUGIN_KEY_CHARS = Limit("plugin_key_chars", 200, "One in its key or an index", "It is cut")
PLUGIN_QUERY_SECONDS = Limit("plugin_query_seconds", 10, "One page of a plugin's query")
RULES_BYTES = Limit("rules_bytes", MIB, "A file of rules for `projections diff`")

# Credentials, and the record of their use.
TOKEN_DAYS = Limit("token_days", 90, "Life of an API token, by default", "`unauthenticated`")
CREDENTIAL_SECONDS = Limit(
    "credential_seconds", 1, "Time for which a gateway trusts a token", "It is checked again"
)
LIKE_READS_SECONDS = Limit(
    "like_reads_seconds", 60, "Time that one event covers like reads for", "Another is recorded"
)
RECORDED_DENIALS = Limit(
    "recorded_denials", 10, "Refusals recorded a minute for an actor", "The next event counts them"
)
LISTED_SURVIVORS = Limit("listed_survivors", 1000, "Survivors in a receipt", "The rest are counted")
CLEANUP_SESSIONS = Limit("cleanup_sessions", 2000, "Sessions in one cleanup", "The next takes more")
PLAN_SECONDS = Limit("plan_seconds", 900, "Life of a cleanup's plan", "`plan_stale`")
SCANNED_EVENTS = Limit(
    "scanned_events", 100_000, "Positions that a filtered page of the log covers", "It ends early"
)
