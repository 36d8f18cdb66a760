"""What is particular to Gemini CLI, Copilot CLI, VS Code chat, Cursor and opencode."""

import codecs
import json

import pytest

from tests.importers import agents
from tests.importers.agents import FILES, START, Turn, copilot_event, lines, pretty, uuid
from tests.importers.desk import ROOT

pytestmark = pytest.mark.sqlite_only
SAMPLES = ROOT.parent / "shared" / "samples" / "formats"
ONE, TWO = Turn("One", "First", tokens=1), Turn("Two", "Second", tokens=2)
FIGURES = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
# Summed from the files with jq: the four figures, then tool calls, their results and failures.
EXPECTED = {
    "gemini-cli/all-tools.jsonl": (38754, 1080, 67148, None, 10, 10, 1),
    "gemini-cli/older-whole-file.json": (24130, 1380, 27702, None, 4, 4, 0),
    "copilot-cli/all-tools-events.jsonl": (54, 3141, 198884, 22998, 11, 11, 1),
    "vscode-chat/patch-log.jsonl": (9723 + 9948, 33 + 40, None, None, 2, 2, 0),
    "vscode-chat/session.json": (None, None, None, None, 2, 2, 0),
    "cursor/agent-transcript.jsonl": (None, None, None, None, 10, 0, 0),
    "cursor/composer-dump.json": (None, None, None, None, 10, 10, 1),
    "opencode/export.json": (12340, 1480, 122368, 0, 10, 10, 1),
}


def figures(desk, report):
    usage = desk.row(report).usage
    return tuple(None if it in usage.unreported else getattr(usage, it) for it in FIGURES)


@pytest.mark.skipif(not SAMPLES.exists(), reason="../shared/samples/formats is absent")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_file_has_its_totals_and_exports_byte_for_byte(desk, name):
    [report] = desk.run(SAMPLES / name)

    failed = sum(row.failed_tool_calls for row in desk.book.usage(by=["tool"]))
    counts = [desk.totals()[it] for it in ("tool_call_count", "tool_result_count")]
    assert (*figures(desk, report), *counts, failed) == EXPECTED[name]
    assert (report.format, report.problems) == (name.partition("/")[0], [])
    assert desk.original(report) == (SAMPLES / name).read_bytes()


@pytest.mark.parametrize("kind", FILES)
def test_a_byte_order_mark_and_crlf_change_nothing_but_the_original(desk, kind):
    data = codecs.BOM_UTF8 + FILES[kind]("one", [ONE]).replace(b"\n", b"\r\n") + b"\r\n"

    report = desk.load(data, name="chat.json")

    assert (desk.texts(report), desk.original(report)) == (["One", "First"], data)


def test_a_half_written_document_waits_and_a_damaged_one_fails_with_its_place(desk):
    data = agents.gemini_document("one", [ONE])

    waiting = desk.load(data[:-20], name="chat.json")
    damaged = desk.load(data.replace(b'"abc",', b'"abc"'), name="chat.json")

    assert (waiting.status, waiting.reason) == ("skipped", "its JSON is incomplete")
    assert damaged.status == "failed"
    assert damaged.reason.startswith("it is not JSON at line 4, column 3")


def test_a_damaged_line_and_a_torn_one_are_reported_and_kept(desk):
    header, rest = agents.gemini_lines("one", [ONE]).split(b"\n", 1)
    data = header + b"\nnot \xff JSON\n" + rest + b'{"id": "tor'

    report = desk.load(data)

    assert ([it.line for it in report.problems], report.torn_line) == ([2], 7)
    assert (desk.texts(report), desk.original(report)) == (["One", "First"], data)


def test_gemini_keeps_what_a_rewind_removed_and_still_counts_it(desk):
    again = agents.gemini_messages("other", [Turn("Instead")])
    report = desk.load(
        agents.gemini_lines("one", [ONE, TWO]) + lines({"$rewindTo": uuid("one", 1)}, *again)
    )

    assert desk.texts(report) == ["One", "First", "Two", "Second", "Instead"]
    assert desk.texts(report, "branch") == ["One", "First", "Instead"]
    assert figures(desk, report) == (80, 3, 120, None)


def test_geminis_own_context_is_no_title_and_its_summary_replaces_the_earlier_turns(desk):
    context = {"id": "c", "type": "user", "content": [{"text": "<session_context>Linux"}]}
    summary = {"id": "s", "type": "user", "content": "<state_snapshot>So far</state_snapshot>"}
    messages = [*agents.gemini_messages("one", [ONE, TWO])]
    start, compacted = (
        {"$set": {"messages": it}} for it in ([context], [context, summary, *messages[2:]])
    )

    report = desk.load(lines(agents.gemini_header("one"), start, *messages, compacted))

    assert desk.row(report).title == "One"
    assert desk.texts(report, "context") == [summary["content"], "Two", "Second"]
    assert figures(desk, report) == (80, 3, 120, None)


def test_a_gemini_document_that_was_resumed_as_lines_stays_one_session(desk):
    desk.write(b"/w/shop\n", name="shop/.project_root")
    desk.load(agents.gemini_document("one", [ONE]), name="shop/chats/session-1.json")

    report = desk.load(agents.gemini_lines("one", [ONE, TWO]), name="shop/chats/session-1.jsonl")

    assert desk.texts(report) == desk.texts(report, "branch") == ["One", "First", "Two", "Second"]
    assert (desk.row(report).project, figures(desk, report)) == ("shop", (80, 3, 120, None))


def test_a_gemini_subagent_is_a_child_of_the_session_that_its_folder_names(desk):
    parent = desk.load(agents.gemini_lines("one", [ONE]), name="chats/session-1.jsonl")
    header = agents.gemini_header("two") | {"kind": "subagent"}

    child = desk.load(
        lines(header, *agents.gemini_messages("two", [TWO])), name=f"chats/{uuid('one')}/a.jsonl"
    )

    assert [it.id for it in desk.book.sessions(parent_id=parent.session_id)] == [child.session_id]


def shutdown(number, tokens_in, tokens_out):
    usage = {
        "inputTokens": tokens_in,
        "outputTokens": tokens_out,
        "cacheReadTokens": tokens_in // 2,
    }
    return lines(
        copilot_event("one", number, "session.shutdown", modelMetrics={"m": {"usage": usage}})
    )


def test_copilot_has_no_input_until_it_shuts_down_and_counts_a_resumed_session_once(desk):
    first, both = (agents.copilot_lines("one", it) for it in ([ONE], [ONE, TWO]))
    assert figures(desk, desk.load(first)) == (None, 1, None, None)

    # The resumed part begins with the earlier events again.
    resumed = first + shutdown(1, 100, 1) + both + shutdown(2, 300, 10)
    report = desk.load(resumed)

    assert figures(desk, report) == (150, 10, 150, None)
    assert desk.texts(report) == ["One", "First", "Two", "Second"]
    assert figures(desk, desk.load(resumed + shutdown(3, 20, 4))) == (160, 14, 160, None)


def test_redacting_a_copilot_subagents_message_removes_it_from_the_parents_file(desk):
    started = copilot_event("one", 5, "subagent.started", toolCallId="c")
    said = copilot_event("one", 6, "assistant.message", content="marmot", parentToolCallId="c")
    data = agents.copilot_lines("one", [ONE]) + lines(started, said)
    report = desk.load(data)
    [child] = desk.book.sessions(parent_id=report.session_id)
    [message] = desk.book.transcript(child.id)

    desk.book.redact(child.id, message.version)
    assert b"marmot" not in desk.original(report)
    desk.load(data + lines(said | {"timestamp": "later"}))

    assert b"marmot" not in desk.original(report)
    assert desk.texts(report) == ["One", "First"]


def test_vs_code_keeps_an_undone_request_and_takes_no_draft_for_a_prompt(desk):
    desk.write({"folder": "file:///w/shop"}, name="hash/workspace.json")
    undone = {"kind": 2, "k": ["requests"], "i": 1}
    draft = {"kind": 1, "k": ["inputState", "inputText"], "v": "Never sent"}

    report = desk.load(
        agents.vscode_log("one", [ONE, TWO]) + lines(undone, draft),
        name="hash/chatSessions/a.jsonl",
    )

    assert desk.texts(report) == ["One", "First", "Two", "Second"]
    assert desk.texts(report, "branch") == ["One", "First"]
    assert (desk.row(report).project, figures(desk, report)) == ("shop", (80, 3, None, None))


def test_two_cursor_transcripts_with_one_name_are_two_sessions(desk):
    first, second = (
        desk.load(agents.cursor_transcript("", [it]), name=f"{it.prompt}/chat.jsonl")
        for it in (ONE, TWO)
    )

    assert (desk.texts(first), desk.texts(second)) == (["One", "First"], ["Two", "Second"])


@pytest.mark.parametrize(("total", "output"), [(75, 25), (70, 20), (None, 25)])
def test_opencodes_reasoning_is_in_the_output_once(desk, total, output):
    export = agents.opencode_export("one", [ONE])
    tokens = {"total": total, "input": 40, "output": 20, "reasoning": 5, "cache": {"read": 10}}
    export["messages"][1]["info"]["tokens"] = tokens
    export["messages"][1]["parts"].append({"type": "step-finish", "tokens": tokens})

    assert figures(desk, desk.load(pretty(export))) == (40, output, 10, None)


def test_an_older_opencode_message_counts_each_of_its_steps(desk):
    export = agents.opencode_export("one", [ONE])
    step = [{"type": "step-start"}, {"type": "step-finish", "tokens": {"input": 40, "output": 1}}]
    export["messages"][1]["parts"] = step * 3

    assert figures(desk, desk.load(pretty(export))) == (120, 3, None, None)


def test_an_opencode_fork_does_not_count_the_messages_that_it_copied(desk):
    export, forked = agents.opencode_export("one", [ONE]), START + 5_000_000
    export["info"]["time"]["created"] = forked
    for n, message in enumerate(export["messages"]):
        message["info"]["id"] = f"msg_{(forked * 4096 + n) % 2**48:012x}abc"

    report = desk.load(pretty(export))

    assert [it.inherited for it in desk.messages(report)] == [True, True]
    assert sum(row.output_tokens or 0 for row in desk.book.usage(by=["day"])) == 0


def test_an_opencode_command_that_exits_with_an_error_has_failed(desk):
    export = agents.opencode_export("one", [Turn("Test", "Testing", "make", "No", 1)])
    export["messages"][1]["parts"][1]["state"]["metadata"] = {"exit": 2}

    report = desk.load(json.dumps(export).encode())

    assert desk.messages(report)[-1].parts[0].failed


def vscode_rounds(*patches):
    """A request that took three responses."""
    request = {"requestId": f"request_{agents.uuid('one')}", "message": {"text": "Go"}}
    result = {"metadata": {"toolCallRounds": [{"response": it} for it in "abc"]}}
    changes = [*patches, ("result", result)]
    return agents.lines(
        {"kind": 0, "v": agents.vscode_state("one", [request])},
        *({"kind": 1, "k": ["requests", 0, name], "v": value} for name, value in changes),
    )


TOTALS = [{"model": "m", "inputTokens": 600, "cachedTokens": 400, "outputTokens": 9}]


@pytest.mark.parametrize(
    ("patches", "expected"),
    [
        ([], (None, 3)),
        ([("promptTokens", 300)], (300, 2)),
        ([("promptTokens", it) for it in (100, 200, 300)], (600, 0)),
        ([("promptTokens", 300), ("modelTotals", TOTALS)], (200, 0)),
        ([*(("promptTokens", it) for it in (100, 200, 300)), ("modelTotals", TOTALS)], (200, 0)),
    ],
)
def test_vs_code_counts_every_input_it_has_and_says_how_many_it_lacks(desk, patches, expected):
    for count in range(len(patches) + 1):  # The file is imported as it grows.
        report = desk.load(vscode_rounds(*patches[:count]), name="chat.jsonl")

    total = desk.book.usage_page().total
    assert (total.input_tokens, total.unreported_responses) == expected
    assert desk.row(report).usage.unreported_responses == expected[1]


@pytest.mark.skipif(not SAMPLES.exists(), reason="../shared/samples/formats is absent")
@pytest.mark.parametrize(
    ("name", "lacking"),
    [
        ("vscode-chat/patch-log.jsonl", 2),
        ("cursor/agent-transcript.jsonl", 1),
        ("copilot-cli/all-tools-events.jsonl", 0),
    ],
)
def test_a_total_that_lacks_responses_says_so_once(desk, cli, name, lacking):
    [report] = desk.run(SAMPLES / name)
    desk.book.delete_session(report.session_id)
    desk.run(SAMPLES / name)

    assert desk.book.usage_page().total.unreported_responses == lacking
    assert (f"For at least {lacking} response" in cli("usage").errors) == bool(lacking)
