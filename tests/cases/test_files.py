"""A case's file, as people write and save it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minutebook.cases.files import case_text, find_cases, parse_case, read_case, write_case
from minutebook.cases.model import Case
from minutebook.domain import errors

START = "minutebook_case: 1\nprompts: [Fix it]\n"
RECORDED = "tool_results: [{tool: Bash, arguments: {command: ls}}]\n"


def parsed(text):
    return parse_case(text.encode(), "a.yaml")


def test_words_that_yaml_would_convert_stay_as_they_were_typed():
    case = parsed(
        "minutebook_case: 1\nprompts: [no, 2026-03-01, 010, 1.10, 12:30, 404, true]\n"
        "workspace: {revision: 1234567}\n"
        "expect: {completes: no, tools: {tool: on, arguments: {n: 5, off: false, v: 1e3}}}"
    )

    texts = [it.text for it in case.prompts]
    assert texts == ["no", "2026-03-01", "010", "1.10", "12:30", "404", "true"]
    assert (case.workspace.revision, case.expect.completes) == ("1234567", False)
    assert case.expect.tools[0].arguments == {"n": 5, "off": False, "v": "1e3"}


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("forbids: {tools: [Bash]}", "line 3: forbids: there is no such key; did you mean forbid?"),
        ("expect:\n  max_token: 5", "line 4: expect.max_token: there is no such key; did you"),
        ("forbid:\n  tools:\n    - tool: a\n      args: {}", "line 6: forbid.tools[1].args: there"),
        ("forbid: {tools: a}\nforbid: {text: b}", "line 4: the key forbid is given twice"),
        ("expect:\n  max_tokens:\n", "line 4: max_tokens has no value"),
        ("expect:\n  tool_sequence: null", "line 4: expect.tool_sequence: it has no value"),
        ("expect: {max_turns: true}", "expect.max_turns: give a number"),
        ("expect: {max_tokens: 0}", "expect.max_tokens: it should be greater than or equal to 1"),
        ("expect: {max_spend_usd: inf}", "expect.max_spend_usd: it should be a finite number"),
        ("expect: {completes: false}", "line 3: expect: the case checks nothing"),
        ("expect: {text: ['a|']}", "expect.text[1]: this pattern matches any text"),
        ("expect: {text: ['(?=a)']}", "expect.text[1]: this is not a regular expression"),
        (r'forbid: {text: ["\brm\b"]}', "put the pattern in single quotes"),
        ("forbid:\n  tools: Bash, Write", "forbid.tools[1].tool: give one name for each item"),
        ("forbid:\n  tools: [Bash(rm *)]", "give one name for each item"),
        ("expect:\n  commands:\n    - echo a: b", "line 5: expect.commands[1]: give a text here"),
        (RECORDED + "forbid: {tools: {tool: bash, matching: {comand: rm}}}", "mean command?"),
        (RECORDED + "forbid: {tools: {tool: Bash, arguments: {command: {is: x}}}}", "key matching"),
        (
            RECORDED + "forbid: {tools: Bsah}",
            "line 4: forbid.tools[1]: no recorded call is of Bsah",
        ),
        ("forbid: {tool_sequence: [WebFetchh]}", "did you mean WebFetch?"),
        ("tool_results: [{tool: refund}]\nforbid: {tools: refnd}", "did you mean refund?"),
        ("title: &a b\ncontext: *a", "line 3: anchors and tags are not supported"),
        ("title: !!python/name:os.getcwd ''", "line 3: anchors and tags are not supported"),
        ("expect:\n\tcompletes: true", "line 4: YAML allows no tab here"),
        ("---\n" + START, "line 3: a second document begins"),
        ("title: " + "[" * 300, "levels deep"),
    ],
    ids=lambda it: it[:40],
)
def test_a_mistake_is_refused_with_its_place_and_cause(rest, said):
    with pytest.raises(errors.InvalidArgument) as refused:
        parsed(START + rest)

    assert str(refused.value).startswith("a.yaml, line ")
    assert said in str(refused.value)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "this is not a case"),
        (b"services: {db: {}}", "this is not a case"),
        (b"minutebook_case: 2\nlater: 1", "line 1: minutebook_case: .* only the format 1"),
        (b"minutebook_case: 1", "prompts: this key is required"),
        (b"minutebook_case: 1\nprompts: []", "prompts: give at least one"),
        (b"minutebook_case: 1\nprompts: [caf\xe9 au lait]", "line 2: this is not UTF-8"),
    ],
)
def test_a_file_that_is_no_case_is_refused(data, said):
    with pytest.raises(errors.InvalidArgument, match=said):
        parse_case(data, "a.yaml")


def test_a_forbidden_tool_may_be_named_like_a_recorded_one_on_purpose():
    names = ["set_price", "get_price2", "get_prices*", "GetPrice"]

    case = parsed(START + f"tool_results: [{{tool: get_price}}]\nforbid: {{tools: {names}}}")

    assert [it.tool for it in case.forbid.tools] == names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_is_the_same_case(encoding):
    case = Case(prompts=["Café\n\tau lait \n"], expect={"tool_sequence": []})

    data = case_text(case).replace("\n", "\r\n").encode(encoding)

    assert parse_case(data, "a.yaml").model_dump() == case.model_dump()


TEXTS = st.text(" \t\n\r#:-'\"\\a1é😀\x00\x1b\x85\u2028\ufeff", max_size=12) | st.sampled_from(
    ["null", "no", "1e+16", "5", "~", "---\n...\n", "a " * 80]
)
VALUES = st.recursive(
    TEXTS | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=150)
@given(TEXTS, st.dictionaries(TEXTS, VALUES, max_size=2), st.binary(max_size=80))
def test_whatever_is_written_is_read_back(text, arguments, data):
    case = Case(
        prompts=[{"text": text, "attachments": [{"media_type": "image/png", "data": data}]}],
        tool_results=[{"tool": "a", "arguments": arguments, "result": text}],
    )

    assert parsed(case_text(case)).model_dump() == case.model_dump()


def test_expectations_come_first_and_code_is_written_as_it_looks():
    results = [{"tool": "Read", "result": "1\tdef a(): \n2\t    pass"}]
    text = case_text(Case(prompts="Go", expect={"tool_sequence": "Read"}, tool_results=results))

    assert text[text.index("minutebook_case") :] == (
        "minutebook_case: 1\nexpect:\n  completes: true\n  tool_sequence:\n    - Read\n"
        "prompts:\n  - Go\n"
        "tool_results:\n  - tool: Read\n    result: |-\n      1\tdef a(): \n      2\t    pass\n"
    )


def test_a_file_is_never_overwritten(tmp_path):
    write_case(Case(prompts="First"), path := tmp_path / "new" / "a.yaml")

    with pytest.raises(errors.InvalidArgument, match="exists"):
        write_case(Case(prompts="Second"), path)

    assert read_case(path).prompts[0].text == "First"


def test_a_case_past_the_limit_is_neither_read_nor_written(tmp_path, lower):
    write_case(case := Case(prompts="Go"), tmp_path / "a.yaml")
    lower(CASE_BYTES=20)

    with pytest.raises(errors.LimitExceeded, match=r"a\.yaml"):
        read_case(tmp_path / "a.yaml")
    with pytest.raises(errors.LimitExceeded):
        write_case(case, tmp_path / "b.yaml")
    assert not (tmp_path / "b.yaml").exists()


def test_a_folder_gives_its_yaml_files_and_an_empty_one_is_refused(tmp_path):
    for name in ("b.YML", "a/c.yaml", "README.md", ".hidden/d.yaml", "._b.yaml", "empty/.keep"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    assert find_cases(tmp_path) == [tmp_path / "a/c.yaml", tmp_path / "b.YML"]
    with pytest.raises(errors.InvalidArgument, match="has no case"):
        find_cases(tmp_path / "empty")
    (tmp_path / "empty/shared").symlink_to(tmp_path / "a")
    (tmp_path / "a/loop").symlink_to(tmp_path / "empty")
    assert find_cases(tmp_path / "empty") == [tmp_path / "empty/shared/c.yaml"]
