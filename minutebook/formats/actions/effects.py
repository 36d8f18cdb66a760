"""What a tool call asks for, in terms that every harness shares."""

from typing import NamedTuple

from minutebook.api.actions import ActionKind

FILE_KINDS: tuple[ActionKind, ...] = ("read", "write", "delete")


class CommitAttempt(NamedTuple):
    is_certain: bool = False
    """Whether the command is `git commit`, rather than one that only sometimes makes a commit."""
    is_quiet: bool = False
    subject: str = ""
    is_shown_after: bool = False
    """Whether the first id in the output is from a later command that prints the last commit."""
    guards_showing: bool = False
    """Whether that command runs only if the commit succeeded."""
    decides_outcome: bool = False
    """Whether the whole command line succeeds only if the commit does."""
    is_last: bool = False
    """Whether nothing runs after it, so that the line fails only if no commit was made."""
    is_polled: bool = False
    """Whether the call only reads the output of a command that an earlier call began."""


class Effect(NamedTuple):
    kind: ActionKind
    target: str = ""
    """A path, an address, an MCP server or a commit's id. It is empty if it is not known."""
    command: str = ""
    """The command line that the effect is, or comes from."""
    is_one_of_several: bool = False
    """Whether the call did other things too, so that its failure may be theirs."""
    searched: tuple[str, ...] = ()
    """For a command, the texts in which a filter looks."""
    commit: CommitAttempt | None = None
    """Set if the effect is a commit only if the call's result says so."""
