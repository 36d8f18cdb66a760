from tests.importers.records import OTHER_SESSION, pi, pi_header, pi_said

VERSION_1 = [
    pi_header(),
    pi_said("user", "one"),
    pi_said("assistant", "two"),
    pi_said("hookMessage", "three"),
    pi("compaction", summary="summary", firstKeptEntryIndex=2),
]
MIGRATED = [
    pi_header(version=3),
    pi_said("user", "one", "a", None),
    pi_said("assistant", "two", "b", "a"),
    pi_said("custom", "three", "c", "b"),
    pi("compaction", "d", "c", summary="summary", firstKeptEntryId="b"),
]
OPENING = [pi_header(version=2), *MIGRATED[1:3]]


def test_version_1_keeps_entries_by_index_counting_the_header(desk):
    assert desk.texts(desk.load(*VERSION_1), "context") == ["summary", "two", "three"]


def test_later_versions_keep_entries_by_id(desk):
    assert desk.texts(desk.load(*MIGRATED), "context") == ["summary", "two", "three"]


def test_a_migrated_file_repeats_no_message_and_no_usage(desk):
    desk.load(*VERSION_1)

    report = desk.load(*MIGRATED, pi_said("user", "four", "e", "d"))

    assert report.status == "rewritten"
    assert desk.texts(report) == ["one", "two", "three", "summary", "four"]
    assert desk.texts(report, "context") == ["summary", "two", "three", "four"]
    assert desk.row(report).usage.output_tokens == 5
    assert desk.original(report) == report.path.read_bytes()


def test_the_active_branch_runs_from_the_last_entry_to_the_root(desk):
    report = desk.load(
        *OPENING,
        pi_said("user", "wrong", "c", "b"),
        pi("branch_summary", "d", "b", summary="tried", fromId="c"),
        pi_said("user", "right", "e", "d"),
    )

    assert desk.texts(report, "branch") == ["one", "two", "tried", "right"]
    assert [message.text for message in desk.messages(report) if message.abandoned] == ["wrong"]


def test_a_last_entry_that_is_no_message_still_picks_the_branch(desk):
    report = desk.load(*OPENING, pi("model_change", "c", "a", modelId="opus"))

    assert desk.texts(report, "branch") == ["one"]


def test_an_excluded_shell_command_is_hidden_from_the_model(desk):
    ran = pi_said("bashExecution", "", "c", "b", command="ls", output="a", excludeFromContext=True)

    report = desk.load(*OPENING, ran)

    assert desk.texts(report) == ["one", "two", "$ ls\na"]
    assert desk.texts(report, "context") == ["one", "two"]
    assert desk.row(report).tool_call_count == 0


def test_an_aborted_responses_call_stays_open_and_out_of_the_context(desk):
    call = {"type": "toolCall", "id": "c1", "name": "bash", "arguments": {}}
    aborted = {"role": "assistant", "content": [call], "stopReason": "aborted"}

    report = desk.load(*OPENING, pi("message", "c", "b", message=aborted))

    assert desk.row(report).open_call_ids == ["c1"]
    assert len(desk.messages(report, "context")) == 2


def test_the_latest_name_is_the_title(desk):
    names = [pi("session_info", "c", "b", name="Old"), pi("session_info", "d", "c", name="New")]

    assert desk.row(desk.load(*OPENING, *names)).title == "New"


def test_usage_copied_into_a_fork_counts_once(desk):
    desk.load(*OPENING)
    header = pi_header(version=3, id=OTHER_SESSION, parentSession="/srv/parent.jsonl")

    desk.load(header, *OPENING[1:], pi_said("assistant", "three", "c", "b"), name="fork.jsonl")

    assert desk.totals()["output_tokens"] == 10
