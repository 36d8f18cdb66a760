"""Usage and tool analytics with DuckDB, from exported files alone.

    minutebook export --parquet events
    python examples/usage_duckdb.py events [--json]

The view `usage` follows the attribution rules in docs/developers/analytics.md.
"""

import argparse
import json
from pathlib import Path

import duckdb

VIEWS = """
CREATE MACRO nanos(usd) AS floor(usd * 1e9 + 0.5)::BIGINT;
-- What an event adds: its amount less the one that it corrects. NULL stays unreported.
CREATE MACRO added(new, old) AS new - coalesce(old, 0);

-- The sessions' own events, each with its day, and its session's project, harness and model.
CREATE VIEW own AS
SELECT * REPLACE (
        arg_max(project, version) OVER (PARTITION BY stream_id) AS project,
        first_value(harness) OVER so_far AS harness,
        if(type = 'session.counts_corrected', model, last_value(
            if(type IN ('session.usage_corrected', 'session.counts_corrected'), NULL, model)
            IGNORE NULLS
        ) OVER so_far) AS model
    ),
    least(occurred_at, recorded_at) AS happened_at,
    make_timestamp(epoch_us(least(occurred_at, recorded_at)))::DATE AS day
FROM events
WHERE inherited IS NOT TRUE AND visibility IS DISTINCT FROM 'context'
WINDOW so_far AS (PARTITION BY stream_id ORDER BY version);

-- One call in a message can be a copy by itself, which only the column `facts` says.
CREATE MACRO is_copy(facts, list, number) AS
    (facts ->> format('$.{}[{}].inherited', list, number - 1)) IS NOT DISTINCT FROM 'true';

CREATE VIEW calls AS
SELECT stream_id, version, happened_at, day, project, harness, model, call.id, call.tool
FROM own, unnest(calls) WITH ORDINALITY AS listed (call, number)
WHERE NOT is_copy(facts, 'calls', number);

CREATE VIEW results AS
SELECT stream_id, version, happened_at, day, project, harness, model, result.*
FROM own, unnest(results) WITH ORDINALITY AS listed (result, number)
WHERE NOT is_copy(facts, 'results', number);

-- Each report of a response, with the version of the event that began to count the response.
CREATE VIEW reports AS
SELECT *, coalesce(max(version) FILTER (type = 'session.usage_recorded') OVER so_far, version)
    AS first_version
FROM own WHERE type IN ('session.usage_recorded', 'session.usage_corrected')
WINDOW so_far AS (PARTITION BY stream_id, coalesce(response, '@' || version) ORDER BY version);

-- A correction counts where its response did, and a failure where its run began.
-- A run that failed without starting counts where it ended.
CREATE VIEW usage AS
SELECT project, harness,
    first_value(day) OVER origin AS day,
    first_value(model) OVER origin AS model,
    added(usage.input_tokens, previous.input_tokens) AS input_tokens,
    added(usage.output_tokens, previous.output_tokens) AS output_tokens,
    added(usage.cache_read_tokens, previous.cache_read_tokens) AS cache_read_tokens,
    added(usage.cache_write_tokens, previous.cache_write_tokens) AS cache_write_tokens,
    added(usage.cache_write_1h_tokens, previous.cache_write_1h_tokens) AS cache_write_1h_tokens,
    added(usage.reasoning_tokens, previous.reasoning_tokens) AS reasoning_tokens,
    added(usage.unreported_responses, previous.unreported_responses) AS unreported_responses,
    added(nanos(usage.cost_usd), nanos(previous.cost_usd)) AS cost_nanos
FROM reports
WINDOW origin AS (PARTITION BY stream_id, first_version ORDER BY version)
QUALIFY NOT bool_or((facts ->> 'withdrawn') IS NOT DISTINCT FROM 'true')
    OVER (PARTITION BY stream_id, first_version)
UNION ALL BY NAME
SELECT project, harness,
    first_value(day) OVER origin AS day,
    first_value(model) OVER origin AS model,
    (row_number() OVER origin = 1)::INT AS runs,
    (outcome = 'failed')::INT AS failed_runs
FROM own WHERE type = 'session.run_started' OR outcome = 'failed'
WINDOW origin AS (PARTITION BY stream_id, run_id ORDER BY version)
UNION ALL BY NAME
SELECT project, harness, day, model, tool, 1 AS tool_calls FROM calls
UNION ALL BY NAME
SELECT project, harness, day, model, tool, 1 AS failed_tool_calls FROM results WHERE failed
UNION ALL BY NAME
SELECT project, harness, day, model, unnest(from_json(facts, '{
    "tool": "TEXT", "runs": "INT", "failed_runs": "INT",
    "tool_calls": "INT", "failed_tool_calls": "INT", "doubtful_copies": "INT"
}'))
FROM own WHERE type = 'session.counts_corrected';
"""

SUMS = """
    sum(input_tokens) AS input_tokens,
    sum(output_tokens) AS output_tokens,
    sum(cache_read_tokens) AS cache_read_tokens,
    sum(cache_write_tokens) AS cache_write_tokens,
    sum(cache_write_1h_tokens) AS cache_write_1h_tokens,
    sum(reasoning_tokens) AS reasoning_tokens,
    sum(cost_nanos) / 1e9 AS cost_usd,
    coalesce(sum(unreported_responses), 0) AS unreported_responses,
    coalesce(sum(runs), 0) AS runs,
    coalesce(sum(failed_runs), 0) AS failed_runs,
    coalesce(sum(tool_calls), 0) AS tool_calls,
    coalesce(sum(failed_tool_calls), 0) AS failed_tool_calls,
    coalesce(sum(doubtful_copies), 0) AS doubtful_copies
"""

QUERIES = {
    "total": f"SELECT {SUMS} FROM usage",
    "by_day_and_model": f"SELECT day, model, {SUMS} FROM usage GROUP BY ALL ORDER BY ALL",
    "by_project": f"SELECT project, harness, {SUMS} FROM usage GROUP BY ALL ORDER BY ALL",
    # The table `spend` is by day, so a day counts in the groups that its person had as it ended.
    "spend_by_group": """
        SELECT g."group", sum(spend_usd) AS spend_usd, sum(unpriced_tokens) AS unpriced_tokens
        FROM spend AS s LEFT JOIN groups AS g ON g.owner = s.owner
            AND epoch(g.since) < epoch(s.day + 1)
            AND coalesce(epoch(g.until) >= epoch(s.day + 1), true)
        GROUP BY ALL ORDER BY ALL
    """,
    "tool_failures": """
        SELECT tool, coalesce(sum(tool_calls), 0) AS calls,
            coalesce(sum(failed_tool_calls), 0) AS failures,
            round(failures / nullif(calls, 0), 3) AS failure_rate
        FROM usage GROUP BY tool HAVING calls + failures > 0 ORDER BY failures DESC, tool
    """,
    # A harness may reuse a call's id, so match each result to the nearest call before it.
    "tool_latency": """
        SELECT c.tool, count(*) AS answered,
            median(epoch_us(r.happened_at) - epoch_us(c.happened_at)) / 1e6 AS median_seconds
        FROM results AS r
        ASOF JOIN calls AS c ON r.stream_id = c.stream_id AND r.id = c.id AND r.version >= c.version
        GROUP BY c.tool ORDER BY median_seconds DESC, c.tool
    """,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Query the files of `minutebook export`.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--json", action="store_true", help="print one JSON object a row")
    arguments = parser.parse_args()

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    # Files from an earlier release lack the newer columns.
    files = database.read_parquet(str(arguments.folder / "*.parquet"), union_by_name=True)
    files.create_view("events")
    for table in ("spend", "people", "groups"):
        path = arguments.folder / "_tables" / f"{table}.parquet"
        database.read_parquet(str(path)).create_view(table)
    database.execute(VIEWS)
    for name, sql in QUERIES.items():
        answer = database.sql(sql)
        if arguments.json:
            for row in answer.fetchall():
                fields = dict(zip(answer.columns, row, strict=True))
                print(json.dumps({"query": name, **fields}, default=str))
        else:
            print(name)
            answer.show(max_width=240)


if __name__ == "__main__":
    main()
