"""Finds the commits that a command made. Only its output can say so, and give their ids."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from minutebook.api.actions import ActionOutcome
from minutebook.formats.actions.effects import CommitAttempt, Effect
from minutebook.formats.actions.programs import parsed

_MAY_COMMIT = {"cherry-pick", "revert", "merge", "rebase"}
_PRINT_IDS = {"log", "show", "rev-parse", "rev-list", "reflog", "blame", "ls-remote"}
_SUMMARY = re.compile(
    r"^(?:Output: |Stdout: )?\[[^\s\]]{1,255}(?: [^\]\n]{1,40})? ([0-9a-f]{7,64})\] ?(.*)"
    r"(?P<counts>(?:\n .*){0,20}?\n \d+ files? changed)?",
    re.MULTILINE,
)
_ID = re.compile(r"^(?:Output: |Stdout: )?(?:commit )?([0-9a-f]{7,64})(?!\S)(.*)", re.MULTILINE)
_NOTHING = re.compile(r"^(?:Output: )?(?:nothing|no changes)(?: added)? to commit", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\\u001b\[[0-9;?]*[A-Za-z]|\r")
_WRAPPED = re.compile(r'"(?:output|stdout)": ?"')
_ESCAPE = re.compile(r'\\(.)|"')


class GitCommand(NamedTuple):
    subcommand: str
    arguments: list[str]
    document: str
    chain: int
    """Commands have the same number if each runs only when those before it succeeded."""
    step: int
    is_hidden: bool
    """Whether its output goes to a pipe or a file."""


class Commit(NamedTuple):
    id: str
    subject: str
    outcome: ActionOutcome


def attempts(commands: list[GitCommand], last_chain: int, steps: int) -> Iterator[Effect]:
    """Yields one effect for all the commits that a command line's git commands may make."""
    options = "cCFmt message file author date fixup squash trailer"
    committing = [
        (at, given)
        for at, it in enumerate(commands)
        if it.subcommand == "commit"
        and not (given := parsed(it.arguments, options)).has("--dry-run", "--help", "-h")
    ]
    if committing:
        at, given = committing[-1]
        message = next(iter(given.values("-m", "--message")), commands[at].document)
        shown = next((n for n, it in enumerate(commands) if it.subcommand in _PRINT_IDS), -1)
        stays = all(it.subcommand in ("status", "push", "tag") for it in commands[at + 1 : shown])
        is_shown_after = shown > at and stays and _shows_head(commands[shown])
        attempt = CommitAttempt(
            is_certain=True,
            is_quiet=given.has("-q", "--quiet") or commands[at].is_hidden,
            subject=message.strip().partition("\n")[0],
            is_shown_after=is_shown_after,
            guards_showing=is_shown_after and commands[shown].chain == commands[at].chain,
            decides_outcome=commands[at].chain == last_chain,
            is_last=commands[at].step == steps,
        )
        yield Effect("commit", commit=attempt)
    elif any(it.subcommand in _MAY_COMMIT for it in commands):
        yield Effect("commit", commit=CommitAttempt())


def made(attempt: CommitAttempt, output: str | None, outcome: ActionOutcome) -> list[Commit]:
    """`outcome` is the whole call's, and `output` is None if the call has no readable result."""
    text = _plain(output or "")
    found = [
        Commit(it[1], it[2].strip(), "succeeded")
        for it in _SUMMARY.finditer(text)
        if it["counts"] or not attempt.is_polled
    ]
    if outcome == "denied" or not attempt.is_certain or (found and not attempt.is_quiet):
        return found
    is_empty = _NOTHING.search(text) is not None
    if attempt.is_shown_after and (first := _ID.search(text)):
        # After a commit that failed, the id that is shown is an older commit's.
        is_named = attempt.subject and attempt.subject in text[first.start() : first.end() + 1000]
        if attempt.guards_showing or (is_named and not _NOTHING.search(text, 0, first.start())):
            earlier = [it for it in found if not first[1].startswith(it.id)]
            return [*earlier, Commit(first[1], attempt.subject, "succeeded")]
    if found or (outcome == "failed" and (is_empty or attempt.is_last)):
        return found
    if not attempt.is_quiet and (is_empty or outcome == "failed"):
        return []
    is_sure = outcome == "succeeded" and attempt.decides_outcome
    return [Commit("", attempt.subject, "succeeded" if is_sure else "unknown")]


def _shows_head(command: GitCommand) -> bool:
    given = parsed(command.arguments, "n max-count")
    is_of_others = given.has("--all", "--reverse", "--skip", "--branches", "--remotes", "--grep")
    is_of_others |= any("%P" in it.upper() or "%T" in it.upper() for it in command.arguments)
    is_of_head = set(given.operands) <= {"HEAD", "@"} and not is_of_others
    return command.subcommand in ("log", "show", "rev-parse") and is_of_head


def _plain(output: str) -> str:
    """The output as a terminal showed it. Some harnesses wrap it in JSON."""
    if wrapped := _WRAPPED.search(output, 0, 400):
        escaped = _COLOUR.sub("", output[wrapped.start() :]).replace("\\r", "")
        return _ESCAPE.sub(lambda it: "\n" if it[1] in (None, "n") else it[1], escaped)
    return _COLOUR.sub("", output)
