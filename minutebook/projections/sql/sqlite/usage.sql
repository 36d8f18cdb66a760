-- An absent name is '' in every table, since a key cannot hold NULL.

-- Every session, including deleted sessions, whose spending still counts.
-- `paid_until` is JSON. For each model, and for * which is every model, it has the version of the
-- last running total of cost, which includes the earlier usage that has no cost of its own.
-- `labels` is a hash of the digests in the facts, so an owner's sessions with the same labels share
-- it. It is the session's id if the session is deleted or its labels were redacted.
CREATE TABLE usage_sessions (
    id             TEXT NOT NULL,
    owner          TEXT NOT NULL,
    tenant         TEXT NOT NULL,
    project        TEXT NOT NULL,
    harness        TEXT NOT NULL,
    last_model     TEXT NOT NULL,  -- for events that name no model
    last_provider  TEXT NOT NULL,
    is_driven      INTEGER NOT NULL,  -- 1 once an agent has run in it over ACP
    paid_until     TEXT NOT NULL,
    labels         TEXT NOT NULL,
    labels_version INTEGER NOT NULL,  -- of the event whose content has them
    version        INTEGER NOT NULL,  -- of the last event that matters here
    PRIMARY KEY (id)
) STRICT, WITHOUT ROWID;

CREATE INDEX usage_sessions_by_owner ON usage_sessions (owner, id);
CREATE INDEX usage_sessions_by_tenant ON usage_sessions (tenant, id);

-- Usage in one row has the same rates, whatever the prices are.
--
-- Ten reports can add up to more than 64 bits hold. So each reported amount is cut into digits of
-- base 10^7, which are summed apart and never carried: x = x_0 + x_1 * 10^7 + x_2 * 10^14. An
-- event adds less than 10^7 to a column, so no column or SUM overflows before 9 * 10^11 events.
-- x_reports counts the responses that reported x, to tell a reported zero from no report.
CREATE TABLE usage_amounts (
    session_id                    TEXT NOT NULL,
    quarter                       INTEGER NOT NULL,  -- of an hour, from the year 1 in UTC
    model                         TEXT NOT NULL,
    tool                          TEXT NOT NULL,
    provider                      TEXT NOT NULL,
    size                          INTEGER NOT NULL,  -- see domain/spend/rates.py
    has_cost                      INTEGER NOT NULL,  -- 1 if a reported cost pays for it
    is_copy                       INTEGER NOT NULL,  -- 1 if only its session counts it
    tenant                        TEXT NOT NULL,
    runs                          INTEGER NOT NULL,
    failed_runs                   INTEGER NOT NULL,
    tool_calls                    INTEGER NOT NULL,
    failed_tool_calls             INTEGER NOT NULL,
    doubtful_copies               INTEGER NOT NULL,
    unreported_responses          INTEGER NOT NULL,
    input_tokens_reports          INTEGER NOT NULL,
    input_tokens_0                INTEGER NOT NULL,
    input_tokens_1                INTEGER NOT NULL,
    output_tokens_reports         INTEGER NOT NULL,
    output_tokens_0               INTEGER NOT NULL,
    output_tokens_1               INTEGER NOT NULL,
    cache_read_tokens_reports     INTEGER NOT NULL,
    cache_read_tokens_0           INTEGER NOT NULL,
    cache_read_tokens_1           INTEGER NOT NULL,
    cache_write_tokens_reports    INTEGER NOT NULL,
    cache_write_tokens_0          INTEGER NOT NULL,
    cache_write_tokens_1          INTEGER NOT NULL,
    cache_write_1h_tokens_reports INTEGER NOT NULL,
    cache_write_1h_tokens_0       INTEGER NOT NULL,
    cache_write_1h_tokens_1       INTEGER NOT NULL,
    reasoning_tokens_reports      INTEGER NOT NULL,
    reasoning_tokens_0            INTEGER NOT NULL,
    reasoning_tokens_1            INTEGER NOT NULL,
    cost_nanos_reports            INTEGER NOT NULL,
    cost_nanos_0                  INTEGER NOT NULL,
    cost_nanos_1                  INTEGER NOT NULL,
    cost_nanos_2                  INTEGER NOT NULL,
    PRIMARY KEY (session_id, quarter, model, tool, provider, size, has_cost, is_copy)
) STRICT, WITHOUT ROWID;

CREATE INDEX usage_amounts_by_time ON usage_amounts (tenant, quarter);

-- The sums of usage_amounts for each month in UTC, without the copies. Each is there three times,
-- so that a report reads no more detail than it needs. `MonthsBy` in amounts.py lists the ways.
CREATE TABLE usage_months (
    tenant                        TEXT NOT NULL,
    kept_by                       INTEGER NOT NULL,
    month                         INTEGER NOT NULL,  -- from the year 0
    owner                         TEXT NOT NULL,
    project                       TEXT NOT NULL,
    harness                       TEXT NOT NULL,
    provider                      TEXT NOT NULL,
    model                         TEXT NOT NULL,
    size                          INTEGER NOT NULL,
    has_cost                      INTEGER NOT NULL,
    runs                          INTEGER NOT NULL,
    failed_runs                   INTEGER NOT NULL,
    tool_calls                    INTEGER NOT NULL,
    failed_tool_calls             INTEGER NOT NULL,
    doubtful_copies               INTEGER NOT NULL,
    unreported_responses          INTEGER NOT NULL,
    input_tokens_reports          INTEGER NOT NULL,
    input_tokens_0                INTEGER NOT NULL,
    input_tokens_1                INTEGER NOT NULL,
    output_tokens_reports         INTEGER NOT NULL,
    output_tokens_0               INTEGER NOT NULL,
    output_tokens_1               INTEGER NOT NULL,
    cache_read_tokens_reports     INTEGER NOT NULL,
    cache_read_tokens_0           INTEGER NOT NULL,
    cache_read_tokens_1           INTEGER NOT NULL,
    cache_write_tokens_reports    INTEGER NOT NULL,
    cache_write_tokens_0          INTEGER NOT NULL,
    cache_write_tokens_1          INTEGER NOT NULL,
    cache_write_1h_tokens_reports INTEGER NOT NULL,
    cache_write_1h_tokens_0       INTEGER NOT NULL,
    cache_write_1h_tokens_1       INTEGER NOT NULL,
    reasoning_tokens_reports      INTEGER NOT NULL,
    reasoning_tokens_0            INTEGER NOT NULL,
    reasoning_tokens_1            INTEGER NOT NULL,
    cost_nanos_reports            INTEGER NOT NULL,
    cost_nanos_0                  INTEGER NOT NULL,
    cost_nanos_1                  INTEGER NOT NULL,
    cost_nanos_2                  INTEGER NOT NULL,
    PRIMARY KEY (tenant, kept_by, month, owner, project, harness, provider, model, size, has_cost)
) STRICT, WITHOUT ROWID;

-- Each response, as it was last reported. A correction counts where its response first did.
CREATE TABLE usage_responses (
    session_id  TEXT NOT NULL,
    id          TEXT NOT NULL,  -- its digest, or else @ and its version
    quarter     INTEGER NOT NULL,
    model       TEXT NOT NULL,
    provider    TEXT NOT NULL,
    size        INTEGER NOT NULL,
    covers      TEXT NOT NULL,
    version     INTEGER NOT NULL,  -- of its first report
    happened_at INTEGER NOT NULL,  -- in microseconds
    usage       TEXT NOT NULL,  -- as JSON
    has_cost    INTEGER NOT NULL,  -- 1 if its own cost pays for it
    PRIMARY KEY (session_id, id)
) STRICT, WITHOUT ROWID;

-- The quarter and model under which each run was counted, and under which its failure will be.
CREATE TABLE usage_runs (
    session_id TEXT NOT NULL,
    id         TEXT NOT NULL,
    quarter    INTEGER NOT NULL,
    model      TEXT NOT NULL,
    PRIMARY KEY (session_id, id)
) STRICT, WITHOUT ROWID;

-- For each alias in a live session, the first event whose content holds the name behind it.
CREATE TABLE usage_aliases (
    session_id TEXT NOT NULL,
    alias      TEXT NOT NULL,
    version    INTEGER NOT NULL,
    PRIMARY KEY (session_id, alias)
) STRICT, WITHOUT ROWID;

CREATE INDEX usage_aliases_by_alias ON usage_aliases (alias, session_id);
