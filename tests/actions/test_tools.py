"""What a call asks for, and how it ended, from its tool's name, its arguments and its result."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minutebook.formats.actions import commits, outcomes, paths, tools
from minutebook.projections.actions.filters import PathFilter

PATCH = """*** Begin Patch
*** Add File: new.py
+rm -rf /
*** Update File: a.py
*** Move to: b.py
*** Delete File: old.py
*** End Patch"""
PATCHED = "write new.py, delete a.py, write b.py, delete old.py"


def effects(tool, arguments, **options):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return tools.effects_of(tool, tools.arguments_of(text), **options)


def told(found):
    shown = (f"{it.kind} {it.command if it.kind == 'command' else it.target}" for it in found)
    return ", ".join(map(str.strip, shown))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat a.py b.py | head -n 5", "read a.py, read b.py"),
        ("sed -n '1,20p' a.py", "read a.py"),
        ("sed -i 's/a/b/' a.py", "write a.py"),
        ("sed -i '' -e 's/a/b/' a.py; sed -i.bak s/a/b/ b.py", "write a.py, write b.py"),
        ("perl -pi -e 's/a/b/' a.py", "write a.py"),
        ("echo hi >a.txt 2>&1 2>/dev/null; wc -l <b.txt >>c", "write a.txt, read b.txt, write c"),
        ("echo 'a > b' \"c > d\" e\\>f # > g", ""),
        ("[[ a > b ]] && (( 1 > 2 )) && echo $((3 > 2))", ""),
        ("cd src && cat a.py && cd .. && cat b.py", "read src/a.py, read b.py"),
        ("(cd src; cat a.py); cat b.py", "read src/a.py, read b.py"),
        ("cd /srv && cd /tmp && cd - && rm -rf x", "delete /srv/x"),
        ("pushd a; cat x; popd; cat y", "read a/x, read y"),
        ("cd $(mktemp -d) && touch a", "write $(…)/a"),
        ('F="my notes.md"; cat "$F" $UNSET $HOME/.ssh/id', "read my notes.md, read ~/.ssh/id"),
        ("echo $(cat .env) `cat key`", "read .env, read key"),
        ("sudo -u root env A=1 timeout 5 /bin/rm -rf /var/x", "delete /var/x"),
        ("if true; then \\rm a; fi", "delete a"),
        ("grep -rn -A 3 TODO src; rg -g '*.py' -e a b.py", "read src, read b.py"),
        ("cp a.py lib/ && mv b.py c.py", "read a.py, write lib/a.py, delete b.py, write c.py"),
        ("scp .env me@host:/tmp", "read .env, fetch me@host:/tmp"),
        ("curl -sSo out -d @.env https://x.test/a", "fetch https://x.test/a, read .env, write out"),
        ("git -C lib rm a.py; git rm --cached b.py", "delete lib/a.py"),
        ("git clone git@x.test:a/b.git", "fetch git@x.test:a/b.git"),
        ("cat > a.sh <<'EOF'\ncat b > c\nEOF\ncat d", "write a.sh, read d"),
        ("bash -lc 'cd lib && tee a.py'", "write lib/a.py"),
        ("bash <<EOF\nrm a\nEOF", "delete a"),
        (f"apply_patch <<'EOF'\n{PATCH}\nEOF", PATCHED),
        ("git apply <<'E'\n--- a/x.py\n+++ b/x.py\n@@\nE", "write x.py"),
        ("cd c:\\repo; Get-Content -Raw src\\a.ps1", "read C:/repo/src/a.ps1"),
        ("cat a\\\n  b\r\ncat 'c", "read a, read b, read c"),
    ],
)
def test_a_command_line_names_its_files_and_addresses(script, expected):
    command, *rest = effects("Bash", {"command": script})

    assert (command.kind, command.command, told(rest)) == ("command", script, expected)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        (
            "shell",
            {"command": ["zsh", "-lc", "cat a"], "workdir": "/w"},
            "command cat a, read /w/a",
        ),
        ("local_shell", {"command": ["rm", "a b"]}, "command rm 'a b', delete a b"),
        ("shell", {"command": ["apply_patch", PATCH]}, PATCHED),
        ("apply_patch", PATCH, PATCHED),
        ("apply_patch", {"patchText": PATCH}, PATCHED),
        ("exec", 'text(await tools.exec_command({cmd: "ls \\"a\\""}))', 'command ls "a"'),
        ("exec", f"const p = {json.dumps(PATCH)};\nawait tools.apply_patch(p)", PATCHED),
        ("exec", "// tools.x()\nawait tools.mcp__jira__find({q: `it's`})", "mcp jira"),
        ("exec", "tools.exec_command({cmd: f()})", "command tools.exec_command({cmd: f()})"),
        ("exec", "text(1 + 1)", "other"),
        ("bash_command", {"keystrokes": "ls\n"}, "command ls"),
        ("copilot_runInTerminal", {"commandLine": {"original": "ls"}}, "command ls"),
        (
            "execute",
            {"title": "rm a [current working directory /w] (Tidy)"},
            "command rm a, delete /w/a",
        ),
        ("edit", {"title": "Edit", "locations": [{"path": "/w/a"}]}, "write /w/a"),
        ("str_replace_editor", {"command": "view", "path": "/w/a"}, "read /w/a"),
        ("multi_replace_string_in_file", {"replacements": [{"filePath": "/a"}]}, "write /a"),
        ("Write", {"file_path": "c:\\Repo\\..\\a.py"}, "write C:/a.py"),
        ("read_file", {"filePath": "file:///c%3A/a%20b.py"}, "read C:/a b.py"),
        ("Read", "", "read"),
        ("web_fetch", {"prompt": "Read https://x.test/a."}, "fetch https://x.test/a"),
        ("web_search", {"type": "open_page", "url": "https://x.test"}, "fetch https://x.test"),
        ("mcp__files__write_file", {"path": "/etc/hosts"}, "mcp files, write /etc/hosts"),
        ("mcp__github__delete_file", {"path": "a.py"}, "mcp github"),
        ("CallMcpTool", {"server": "jira", "toolName": "find"}, "mcp jira"),
        ("create", {"customer": 4411}, "other"),
        ("refund", {"command": "rm -rf /", "path": "/a"}, "other"),
    ],
)
def test_each_harnesss_tools_give_the_same_effects(tool, arguments, expected):
    assert told(effects(tool, arguments)) == expected


@pytest.mark.parametrize(
    ("script", "is_hit"),
    [
        ("cd /tmp && sudo rm -rf build", True),
        ("sh -c 'rm  \"-rf\" build'", True),
        ("cat <<EOF | sh\nrm -rf build\nEOF", True),
        ("cat > notes.md <<EOF\nrm -rf is dangerous\nEOF", False),
        (f"apply_patch <<'EOF'\n{PATCH}\nEOF", False),
        ("git commit -m \"$(cat <<'EOF'\nDon't (ever) run\nrm -rf\nEOF\n)\"", False),
    ],
)
def test_a_document_that_a_command_only_writes_down_is_not_searched(script, is_hit):
    [command, *_] = effects("Bash", {"command": script})

    assert any("rm -rf" in text for text in command.searched) == is_hit


MADE, OLD = "[main 1a2b3c4] Fix\n 1 file changed", "9f8e7d6 Older"


@pytest.mark.parametrize(
    ("script", "output", "outcome", "expected"),
    [
        ("git commit -m Fix", MADE, "succeeded", [("1a2b3c4", "succeeded")]),
        (
            "git commit --amend",
            "[detached HEAD 1a2b3c4] Fix",
            "succeeded",
            [("1a2b3c4", "succeeded")],
        ),
        (
            "git commit -m Fix",
            "Output: [main (root-commit) 1a2b3c4] Fix",
            "succeeded",
            [("1a2b3c4", "succeeded")],
        ),
        (
            "git commit -m Fix",
            json.dumps({"output": f"ok\r\n{MADE}"}),
            "succeeded",
            [("1a2b3c4", "succeeded")],
        ),
        (
            "git commit -m Fix && git push",
            f"{MADE}\nrejected",
            "failed",
            [("1a2b3c4", "succeeded")],
        ),
        ("git cherry-pick 9f8e7d6", MADE, "succeeded", [("1a2b3c4", "succeeded")]),
        ("git commit -m Fix", "hook failed", "failed", []),
        ("git commit -qm Fix", "hook failed", "failed", []),
        ("git commit -m Fix; git log --oneline", f"nothing to commit\n{OLD}", "succeeded", []),
        ("git commit -m Fix", None, "denied", []),
        ("git commit --dry-run", "", "succeeded", []),
        ("git log --oneline", OLD, "succeeded", []),
        ("cat build.log; echo git commit", MADE, "succeeded", []),
        ("git commit -qm Fix", "", "succeeded", [("", "succeeded")]),
        ("git commit -qm Fix || true", "", "succeeded", [("", "unknown")]),
        ("git commit -m Fix", None, "unknown", [("", "unknown")]),
        (
            "git commit -qm Fix && git rev-parse HEAD",
            "1a" * 20,
            "succeeded",
            [("1a" * 20, "succeeded")],
        ),
        (
            "git commit -qm Fix; git log --oneline",
            f"1a2b3c4 Fix\n{OLD}",
            "succeeded",
            [("1a2b3c4", "succeeded")],
        ),
        (
            "git commit -qm Fix; git log --oneline",
            f"hook failed\n{OLD}",
            "succeeded",
            [("", "unknown")],
        ),
        ("git commit -qm Fix && git log HEAD~1", f"commit {OLD}", "succeeded", [("", "succeeded")]),
        ("git log -1 && git commit -qm Fix", f"commit {OLD}", "succeeded", [("", "succeeded")]),
    ],
)
def test_a_commit_is_one_only_if_its_output_allows(script, output, outcome, expected):
    attempts = [it.commit for it in effects("Bash", {"command": script}) if it.commit]

    made = [it for attempt in attempts for it in commits.made(attempt, output, outcome)]

    assert [(it.id, it.outcome) for it in made] == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("Output: no\nExit Code: 2\nProcess Group PGID: 9", "failed"),
        ("no\n<exited with exit code 1>", "failed"),
        ("ok\n<shellId: 0 completed with exit code 0>", "succeeded"),
        ('{"output":"no","exitCode":1}', "failed"),
        ('Script completed\nWall time 1 seconds\nOutput:\n{"exit_code":0}', "succeeded"),
        ("Script completed\nWall time 1 seconds\nOutput:\nno", "unknown"),
        ("Chunk ID: 1\nWall time: 1 seconds\nProcess running with session ID 7", "unknown"),
        ("Exit Code: 2 is documented here\nand elsewhere", "succeeded"),
    ],
)
def test_a_commands_exit_code_counts_although_its_harness_reports_success(result, expected):
    assert outcomes.outcome_of(result, failed=False, ran_command=True) == expected


def test_a_command_cannot_pass_for_denied_by_printing_a_denial():
    words = "The user doesn't want to proceed with this tool use."

    assert outcomes.denial_in(words, failed=True).by == "person"
    assert outcomes.denial_in(words, failed=False) is None
    assert outcomes.denial_in(f"Exit code 1\n{words}", failed=True) is None


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        (".env", "/srv/shop/.env", True),
        (".env", "/srv/shop/prod.env", False),
        ("*.env", "/srv/shop/prod.env", True),
        ("*/a.py", "a.py", True),
        ("./src/*.py", "/srv/shop/src/a.py", True),
        ("src/*.py", "/srv/shop/src/deep/a.py", False),
        ("src/**/*.{py,pyi}", "/srv/shop/src/a.pyi", True),
        ("*secret*", "/srv/secrets/a", True),
        ("src/", "/srv/shop/src/deep/a.py", True),
        ("secrets/**", "/srv/shop/secrets", True),
        ("/shop/a.py", "/srv/shop/a.py", False),
        ("app/[id]/page.tsx", "/w/app/[id]/page.tsx", True),
        ("[!a-c].py", "/w/b.py", False),
        ("~/.ssh/*", "/Users/dev/.ssh/id", True),
        ("/private/tmp/a", "/tmp/a", True),
        ("SRC\\a.py", "C:/repo/src/A.py", True),
        ("A.py", "/repo/a.py", False),
        ("/srv/shop/a.py", "/srv/shop/.claude/worktrees/fix/a.py", True),
        ("shop/a.py", "/home/dev/.cursor/worktrees/shop/x1/a.py", True),
    ],
)
def test_a_glob_matches_the_end_of_any_spelling_of_a_path(pattern, path, expected):
    assert PathFilter(pattern, "file").matches(path) == expected


SYNTAX = [*"'\"\\`$(){}[]<>|&;#=*,!- \n\x0b/.~", "<<", "EOF", "cat", "cd", "git", "commit", "sh -c"]
SYNTAX += ["sed -i", "cp", "tools.exec_command(", "cmd:", "+", "\ud800", "curl", "C:"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(SYNTAX), max_size=30).map("".join))
def test_any_text_is_a_command_a_script_and_a_glob(text):
    for tool in ("Bash", "exec", "apply_patch"):
        found = effects(tool, {"input": text})
        assert found
        told(found).encode()
    assert re.compile(paths.glob(text).expression)


FIELDS = [
    "command",
    "cmd",
    "path",
    "paths",
    "changes",
    "url",
    "urls",
    "commandLine",
    "cwd",
    "title",
]
VALUES = st.recursive(
    st.sampled_from([None, 1, True, "", "a", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=3))
def test_arguments_of_any_shape_give_an_action(arguments):
    """A call that raised would park its session, and with it every question across the tenant."""
    for names in tools._BY_NAMES:
        assert told(effects(names.split()[0], arguments)).encode()
