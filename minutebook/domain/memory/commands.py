"""What a caller can ask of proposals, memory and reflection."""

import unicodedata
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from minutebook.domain import limits
from minutebook.domain.memory.events import Action, MemoryKind
from minutebook.domain.runs.choices import Choices
from minutebook.domain.session.commands import Command
from minutebook.domain.values import Count, Model, Name, Text, at_most


def _as_key(typed: str) -> str:
    if not (key := unicodedata.normalize("NFC", typed.strip())) or not key.isprintable():
        raise ValueError("give one line of text")
    return key


def _not_blank(typed: str) -> str:
    if not typed.strip():
        raise ValueError("it cannot be empty")
    return typed


MemoryKey = Annotated[Text, at_most(limits.MEMORY_KEY_CHARS), AfterValidator(_as_key)]
Reason = Annotated[Name, AfterValidator(_not_blank)]


class Proposed(Model):
    """One operation. With `seen_revision`, staging is refused unless that is the key's latest."""

    action: Action = "put"
    """put (the default), remove, or keep, which only requires the key to be unchanged."""
    kind: MemoryKind = "fact"
    key: MemoryKey
    value: Annotated[Text, at_most(limits.MEMORY_VALUE_CHARS)] = ""
    description: Name = ""
    seen_revision: Count | None = None
    """Refuse unless this is the key's latest revision; 0 for a new key."""


class Citation(Model):
    """An event: by its position, or by its session and version. By default the last message."""

    session_id: Name = ""
    version: Count | None = None
    position: Count | None = None
    leaf_hash: Name = ""
    """Refuse unless the event has this one."""


class StageProposal(Command):
    operations: Annotated[list[Proposed], Field(min_length=1), at_most(limits.PLAN_OPERATIONS)]
    evidence: Annotated[list[Citation], at_most(limits.EVIDENCE)] = []
    """A plan that removes a key may have none, and then cites the revisions that it changes."""
    project: Name = ""
    """Empty for the person's own memory."""
    note: Name = ""
    owner: Name = ""
    """Another owner's id, for a role that allows it."""


class PlanConsolidation(Command):
    project: Name = ""
    """Empty for the person's own memory."""
    owner: Name = ""
    """Another owner's id, for a role that allows it."""


class DecideProposal(Command):
    proposal_id: Name
    decision: Literal["approve", "reject", "undo"]
    expected_version: Annotated[Count, Field(ge=1)]
    reason: Reason


class OfKey(Model):
    """What is left out is inferred: the person's own key wins, and otherwise there must be one."""

    key: MemoryKey
    kind: MemoryKind | None = None
    project: Name | None = None
    """Empty for the person's own memory. If absent, every project is looked in."""
    owner: Name = ""
    """Another owner's id, for a role that allows it."""


class ReviseMemory(OfKey, Command):
    """Without `to_revision`, the key is archived."""

    to_revision: Count | None = None
    """If absent, the key is archived."""
    expected_revision: Annotated[Count, Field(ge=1)]
    reason: Reason


class SetReviewPolicy(Model):
    """An absent field is unchanged. A `reflect_with` that names no harness turns that off."""

    separate_approver: bool | None = None
    """Nobody approves what they proposed."""
    add_reviewers: Annotated[list[Name], at_most(limits.NAMED_PRINCIPALS)] = []
    remove_reviewers: Annotated[list[Name], at_most(limits.NAMED_PRINCIPALS)] = []
    reflect_with: Choices | None = None
    """What reflects on each completed run. With no harness, nothing does."""


class Reflect(Command):
    """On a session, or with `consolidate` on the memory of `project`."""

    session_id: Name = ""
    consolidate: bool = False
    """Instead of a session, read the memory of project."""
    project: Name = ""
    choices: Choices | None = None
    owner: Name = ""
    """Another owner's id, for a role that allows it."""


class AttemptCommand(Command):
    attempt_id: Name
    expected_version: Annotated[Count, Field(ge=1)]


class RetryAttempt(AttemptCommand):
    choices: Choices | None = None


class AbandonAttempt(AttemptCommand):
    pass
