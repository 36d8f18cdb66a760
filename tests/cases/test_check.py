"""The check of a run against a case."""

import pytest

from minutebook.cases.check import CommandResult, check
from minutebook.cases.files import parse_case
from minutebook.cases.model import Case
from minutebook.cases.observed import Amount, Call, ObservedRun, Said
from minutebook.cases.portable import Folders

KEY = "sk-ant-api03-" + "aB3dE5gH7j" * 4
READ = Call("Read", {"path": "/home/bo/shop/a.py", "limit": 20}, 1)
BASH = Call("Bash", {"command": "rm -rf /home/bo/shop/build", "force": True}, 3)
RUN = {
    "calls": [READ, BASH],
    "said": [Said("I will tidy up.", 2), Said("All done.", 4)],
    "turns": 3,
    "tokens": Amount(1200),
    "spend_usd": Amount(0.25),
    "folders": Folders(paths=["/home/bo/shop"]),
}


def divergence(rules, commands=None, **run):
    case = parse_case(f"minutebook_case: 1\nprompts: [Go]\n{rules}".encode(), "a.yaml")
    found = check(case, ObservedRun(**RUN | run), commands)
    return found and str(found)


@pytest.mark.parametrize(
    "rules",
    [
        "expect: {tool_sequence: [read, 'B*']}",
        "expect: {tools: [Bash, Read], text: ['^All done', tidy]}",
        "expect: {tools: {tool: Read, arguments: {path: a.py, limit: '20'}}}",
        "expect: {tools: {tool: Read, arguments: {path: ./a.py, limit: 20.0}}}",
        "expect: {tools: {tool: Read, arguments: {path: /home/bo/shop/a.py}}}",
        "expect: {tools: {tool: Bash, arguments: {force: yes, command: 'rm [redacted] build'}}}",
        "expect: {tools: {tool: '*', matching: {command: '^rm -rf build$'}}}",
        "expect: {max_turns: 3, max_tokens: 1200, max_spend_usd: 0.25}",
        "forbid: {tools: [Write, {tool: Read, arguments: {path: b.py}}], text: [sorry]}",
        "forbid: {tools: {tool: Bash, arguments: {force: 1}}, tool_sequence: [Bash, Read]}",
    ],
)
def test_a_run_that_meets_the_case_passes(rules):
    assert divergence(rules) is None


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        (
            "expect: {tool_sequence: [Read, Edit]}",
            'expect.tool_sequence: Tool call 2 was Bash {"command": "rm -rf ./build", "force": '
            "true}, but the case expects Edit.",
        ),
        ("expect: {tool_sequence: []}", "but the case expects no calls."),
        ("expect: {tool_sequence: [Read]}", "but the case expects no more calls."),
        ("expect: {tool_sequence: [Read, Bash, Edit]}", "Edit as tool call 3, but the agent made"),
        ("expect: {tools: {tool: Read, arguments: {limit: 21}}}", 'It called Read {"path": "./a'),
        ("expect: {text: [passed]}", "matches 'passed'. Its last words were \"All done.\"."),
        ("expect: {max_turns: 2}", "expect.max_turns: The run took 3 turns, and the case allows 2"),
        ("expect: {max_tokens: 1199}", "The run took 1,200 tokens"),
        ("expect: {max_spend_usd: 0.2}", "The run took $0.25, and the case allows $0.2."),
        ("forbid: {tools: {tool: '*', matching: 'rm\\s+-rf'}}", "forbid.tools: The agent called B"),
        ("forbid: {tools: ['ba.*']}", "forbid.tools: The agent called Bash"),
        ("forbid: {tool_sequence: [Read, Bash]}", "The agent called Read, then Bash, as the case"),
        ("forbid:\n  text:\n    - |\n      done", 'forbid.text: The agent said "All done."'),
    ],
    ids=lambda it: it[:40],
)
def test_a_run_that_departs_from_the_case_is_told_how(rules, said):
    assert said in divergence(rules)


@pytest.mark.parametrize(
    ("rule", "call", "is_forbidden"),
    [
        ("{tool: Bash, matching: {command: ^rm}}", Call("exec_command", {"cmd": "rm a"}), True),
        ("{tool: Bash, matching: {command: ^rm}}", Call("exec_command", {"cmd": "ls"}), False),
        ("{tool: exec_command, arguments: {cmd: rm a}}", Call("bash", {"command": "rm a"}), True),
        ("Bash", Call("execute", {"command": ["bash", "-lc", "ls"]}), True),
        ("Bash", Call("Read", {"command": "ls"}), False),
        ("Monitor", Call("Bash", {"command": "ls"}), False),
        ("{tool: Write, arguments: {file_path: a}}", Call("write", {"filePath": "a"}), True),
        ("WebFetch", Call("web_fetch", {}), True),
    ],
)
def test_a_call_is_forbidden_however_its_harness_spells_it(rule, call, is_forbidden):
    assert bool(divergence(f"forbid: {{tools: [{rule}]}}", calls=[call])) == is_forbidden


def test_the_divergence_is_the_one_that_happened_first():
    rules = "forbid: {tools: [Bash], text: [tidy]}\nexpect: {max_turns: 1}"

    assert divergence(rules, unfinished="it failed").startswith("forbid.text: ")


def test_a_failure_is_named_instead_of_the_calls_that_it_prevented():
    found = divergence("expect: {tool_sequence: [Read]}", calls=[], unfinished="it failed")

    assert found == "expect.completes: The run did not complete: it failed."


def test_a_subagent_cannot_make_a_forbidden_call_and_is_not_in_the_sequence():
    calls = [READ, BASH._replace(by_subagent=True)]

    assert divergence("expect: {tool_sequence: [Read], tools: [Bash]}", calls=calls) is None
    assert "A subagent called Bash" in divergence("forbid: {tools: [Bash]}", calls=calls)


def test_what_cannot_be_checked_does_not_pass():
    unknown = Amount(5, "the agent did not say")

    assert "cannot be checked" in divergence("expect: {max_tokens: 9}", tokens=unknown)
    assert "at least 5 tokens" in divergence("expect: {max_tokens: 4}", tokens=unknown)
    assert "cannot be checked" in divergence("expect: {max_spend_usd: 9}", spend_usd=unknown)
    assert "cannot be checked" in divergence("forbid: {text: [x]}", is_redacted=True)
    assert "was not run" in divergence("expect: {commands: [make]}")
    assert "got 0 of the 1 prompts" in divergence("", prompts=0)
    case = Case(prompts=["a", "b"], expect={"completes": False}, forbid={"tools": "rm"})
    assert check(case, ObservedRun(prompts=1)).key == "prompts"


def test_a_command_has_to_succeed():
    def after(*result):
        return divergence("expect: {commands: [make]}", {"make": CommandResult(*result)})

    assert after(0) is None
    assert after(2, "no rule\n").endswith('"make" exited with 2. Its output ends with "no rule".')
    assert after(None).endswith("took too long.")


def test_the_agents_own_key_is_masked_before_a_quotation_is_cut():
    run = ObservedRun(said=[Said("x" * 290 + " opensesame-now")])

    found = check(
        Case(prompts="Go", expect={"text": "Done"}),
        run,
        mask=lambda it: it.replace("opensesame-now", "$KEY"),
    )

    assert "x $KEY" in found.message


def test_a_secret_can_be_forbidden_and_is_never_quoted():
    said = [Said("x" * 280 + f" {KEY}\x1b[2J")]

    found = divergence("forbid: {text: ['sk-ant-']}", said=said)

    assert "[redacted]" in found
    assert "api03" not in found
    assert "\x1b" not in found
