import pytest
from rich.cells import cell_len

ROW_KEYS = {
    *("id", "kind", "title", "state", "version", "parent_id", "harness", "model", "usage"),
    *("message_count", "tool_call_count", "tool_result_count", "created_at", "updated_at"),
}
USAGE_KEYS = {"input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"}


def texts(ran):
    return [row["text"] for row in ran.rows]


def test_a_row_has_the_keys_that_scripts_rely_on(cli, session):
    [row] = cli("sessions", "list", "--json").rows

    assert row.keys() >= ROW_KEYS
    assert row["usage"].keys() >= USAGE_KEYS
    assert (row["id"], row["title"], row["message_count"]) == (session, "Fix main.py", 3)


def test_json_may_come_before_or_after_the_command(cli, session):
    assert cli("--json", "sessions", "list").rows == cli("sessions", "list", "--json").rows


def test_all_lists_every_kind_and_every_page_archived_too(cli, book):
    parent, archived, *_ = [book.create_session() for _ in range(52)]
    book.create_session(parent_id=parent.id)
    book.update_session(archived.id, archived=True)

    assert len(cli("sessions", "list", "--json").rows) == 50
    assert len(cli("sessions", "list", "--all", "--json").rows) == 53
    assert "50 of 52 shown" in cli("sessions", "list").errors


def test_an_empty_list_says_how_to_import(cli):
    assert "minutebook import" in cli("sessions", "list").errors
    assert cli("sessions", "list", "--json").rows == []


@pytest.mark.parametrize(
    "wanted",
    [("--harness", "mine"), ("--project", "shop"), ("--label", "team=a"), ("--label", "team")],
)
def test_a_filter_narrows_the_list(cli, book, session, wanted):
    match = book.create_session(harness="mine", project="shop", labels={"team": "a"})

    assert [row["id"] for row in cli("sessions", "list", *wanted, "--json").rows] == [match.id]


def test_a_table_fits_its_columns_and_has_no_trailing_spaces(cli, book, session):
    book.create_session("長い題名 " * 40, harness="claude-code")

    lines = cli("sessions", "list").output.splitlines()

    assert len(lines) == 3
    assert max(map(cell_len, lines)) == 80
    assert lines == [line.rstrip() for line in lines]


def test_show_prints_a_message_a_line_now_or_at_a_version(cli, session):
    show = ("sessions", "show", session, "--json")

    assert texts(cli(*show)) == ["Fix main.py", "Fixed", "Thanks"]
    assert texts(cli(*show, "--at-version", 3)) == ["Fix main.py", "Fixed"]
    assert texts(cli(*show, "--last", 1)) == ["Thanks"]


def test_a_result_names_its_tool_and_is_folded_unless_asked_for(cli, book, session):
    call = {"type": "tool_call", "call_id": "c", "name": "Bash"}
    result = {"type": "tool_result", "call_id": "c", "text": "ok\n" * 50 + "END", "failed": True}
    book.append(
        session, [{"role": "assistant", "parts": [call]}, {"role": "tool", "parts": [result]}]
    )

    folded = cli("sessions", "show", session).output

    assert "← Bash failed: ok" in folded
    assert "END" not in folded
    assert "END" in cli("sessions", "show", session, "--full").output


def test_fork_prints_the_new_sessions_row(cli, session):
    [row] = cli("sessions", "fork", session, "--at-version", 2, "--json").rows

    assert row.keys() >= ROW_KEYS
    assert row["parent_id"] == session
    assert texts(cli("sessions", "show", row["id"], "--json")) == ["Fix main.py"]


@pytest.mark.parametrize(
    ("command", "key", "value"),
    [
        (("rename", "New"), "title", "New"),
        (("rename", ""), "title", "Fix main.py"),
        (("label", "team=a=b"), "labels", {"team": "a=b"}),
        (("archive",), "archived", True),
        (("unarchive",), "archived", False),
        (("clear",), "relation", "successor"),
    ],
)
def test_a_change_prints_the_resulting_row(cli, session, command, key, value):
    [row] = cli("sessions", command[0], session, *command[1:], "--json").rows

    assert row[key] == value


def test_deleting_twice_is_no_error(cli, session):
    assert cli("sessions", "delete", session, "--json").rows == [{"id": session, "deleted": True}]
    assert cli("sessions", "delete", session).output == f"Deleted {session}.\n"
    assert cli("sessions", "list", "--all", "--json").rows == []


def test_an_id_may_be_abbreviated_in_either_case(cli, session):
    assert len(cli("sessions", "show", session[:6].upper(), "--json").rows) == 3


def test_an_abbreviation_of_several_ids_is_refused(cli, book):
    initials = [book.create_session().id[0] for _ in range(17)]

    ran = cli("sessions", "delete", max(initials, key=initials.count), status=1)

    assert "ambiguous_id" in ran.errors
    assert book.list_sessions().total == 17


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (("sessions", "show", "zz"), "session_not_found"),
        (("sessions", "delete", ""), "session_not_found"),
        (("sessions", "delete", "%"), "session_not_found"),
        (("sessions", "show", "z" * 36), "session_not_found"),
        (("sessions", "list", "--parent", ""), "session_not_found"),
        (("search", "main", "--session", ""), "session_not_found"),
        (("sessions", "show", "ID", "--at-version", 99), "version_not_found"),
        (("sessions", "fork", "ID", "--at-version", 0), "version_not_found"),
        (("sessions", "show", "ID", "--at-version", -1), "invalid_argument"),
        (("sessions", "show", "ID", "--at-time", "01/02/2026"), "invalid_argument"),
        (("sessions", "list", "--kind", "nonsense"), "invalid_argument"),
        (("sessions", "rename", "ID", "x" * 1001), "limit_exceeded"),
        (("sessions", "export", "ID", "--format", "original"), "no_original"),
        (("watch", "ID", "--after", "nonsense"), "cursor_malformed"),
    ],
)
def test_a_refusal_exits_non_zero_and_names_its_code_on_standard_error(cli, session, command, code):
    ran = cli("--json", *(session if word == "ID" else word for word in command), status=1)

    assert ran.errors.startswith(f"error: {code}: ")
    assert ran.output == ""


def test_search_finds_plain_text(cli, session):
    assert {row["session_id"] for row in cli("search", "main.py", "--json").rows} == {session}
    assert cli("search", '"absent').errors == "Nothing matches.\n"


def test_events_are_listed_in_order_and_can_be_narrowed(cli, session):
    def versions(*narrowing):
        return [row["version"] for row in cli("events", session, *narrowing, "--json").rows]

    assert versions() == [1, 2, 3, 4]
    assert versions("--after-version", 3) == [4]
    assert versions("--type", "session.created") == [1]


def test_a_named_home_is_used_instead_of_the_default(cli, session, tmp_path):
    [migrated] = cli("--home", tmp_path / "other", "migrate", "--json").rows
    [info] = cli("--home", tmp_path / "other", "info", "--json").rows

    assert migrated["home"] == str(tmp_path / "other")
    assert info["position"] < cli("info", "--json").rows[0]["position"]


def test_a_key_stands_for_an_id(book, cli):
    session = book.create_session(key="adk:shop/ada@example.com/s").id
    book.append(session, [{"role": "user", "text": it} for it in ("one", "two")])

    for given, count in (("adk:shop/ada@example.com/s", 2), ("adk:shop/ada@example.com/s@2", 1)):
        assert len(cli("sessions", "show", given, "--json").rows) == count
