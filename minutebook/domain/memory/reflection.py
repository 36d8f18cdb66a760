"""The rules of a reflection attempt: its agent's prompt, and how the answer is parsed."""

import re
from typing import Annotated, Literal, TypeVar

from pydantic import Field, ValidationError

from minutebook.domain import limits
from minutebook.domain.errors import AttemptConflict, InvalidArgument
from minutebook.domain.events import Claim, Facts
from minutebook.domain.memory.commands import MemoryKey, Proposed
from minutebook.domain.memory.events import MemoryKind
from minutebook.domain.memory.state import Attempt
from minutebook.domain.session.events import RunEnded
from minutebook.domain.session.state import Session
from minutebook.domain.values import Count, Model, Name, Text, at_most, refusal

M = TypeVar("M", bound=Model)

TO_REFLECT, ATTEMPTING, SUBJECTS = "to-reflect", "attempting", "reflected-on"

REFLECT = f"""\
Review the session above for what would help an agent in later sessions: lasting facts, and \
procedures that worked. Leave out what is passing, what memory has already, and every secret. \
Use no tool. Answer with one JSON object and nothing else:

{{"candidates": [{{"kind": "fact", "key": "short-name", "value": "the fact itself", \
"description": "when it matters", "scope": "project", "evidence": [12]}}]}}

"kind" is "fact", or "skill" for a procedure, whose "value" is its steps. "scope" is "project", or \
"person" for what is about the user. "evidence" lists the "n" of 1 to {limits.EVIDENCE.value} \
messages that show it. To correct a memory, use its key. Give at most {limits.CANDIDATES.value}, \
or an empty list."""

CONSOLIDATE = f"""\
Find the memories above that repeat or overlap each other, and merge them without losing anything. \
Use no tool. Answer with one JSON object and nothing else:

{{"operations": [{{"action": "put", "kind": "fact", "key": "kept-name", "value": "the whole", \
"description": "when it matters"}}, {{"action": "remove", "kind": "fact", "key": "other-name"}}]}}

Touch at most {limits.PLAN_OPERATIONS.value} memories. If none overlap, give an empty list."""

_FENCE = re.compile(r"^`{3,}(?:json)?[ \t]*\r?\n(.*)^`{3,}", re.DOTALL | re.MULTILINE)


class Candidate(Model):
    kind: MemoryKind = "fact"
    key: MemoryKey
    value: Annotated[Text, at_most(limits.MEMORY_VALUE_CHARS)]
    description: Name = ""
    scope: Literal["project", "person"] = "project"
    evidence: Annotated[list[Count], Field(min_length=1), at_most(limits.EVIDENCE)]

    def proposed(self) -> Proposed:
        return Proposed(**self.model_dump(exclude={"scope", "evidence"}))


class Candidates(Model):
    candidates: Annotated[list[Candidate], at_most(limits.CANDIDATES)]


class Merger(Model):
    operations: Annotated[list[Proposed], at_most(limits.PLAN_OPERATIONS)]


def is_ones_own(session: Session) -> bool:
    """Whether the session gets memory and automatic reflection.

    A service's session gets neither, because it talks to people other than its owner.
    """
    return session.origin.kind in ("main", "scheduled")


def invites_reflection(session: Session, facts: Facts) -> bool:
    """Whether the event ends a run that may be reflected on. Imported runs never qualify."""
    completed = isinstance(facts, RunEnded) and facts.outcome == "completed" and not facts.source
    return completed and is_ones_own(session)


def subject_of(attempt: Attempt) -> Claim:
    """The claim that allows only one attempt at a time on a session or on a memory."""
    if attempt.source:
        return Claim(SUBJECTS, attempt.source.stream_id)
    return Claim(SUBJECTS, f"{attempt.owner}/{attempt.project or ''}")


def claims_for(attempt: Attempt) -> set[Claim]:
    return set() if attempt.ended else {Claim(ATTEMPTING, attempt.session_id), subject_of(attempt)}


def check_state(attempt: Attempt, *allowed: str) -> None:
    if attempt.state not in allowed:
        said = f"The attempt's state is {attempt.state}, but it must be {' or '.join(allowed)}."
        raise AttemptConflict(said, attempt_id=attempt.id, state=attempt.state)


def read_answer(model: type[M], answer: str) -> M:
    """Parses the agent's JSON answer, which models often wrap in a code fence and some prose."""
    block = None if answer.lstrip().startswith("{") else _FENCE.search(answer)
    try:
        return model.model_validate_json(block[1] if block else answer, extra="ignore")
    except ValidationError as error:
        if error.errors()[0]["type"] == "json_invalid":
            raise InvalidArgument("The answer is not one JSON object.") from None
        raise refusal(error) from None
