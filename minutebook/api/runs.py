"""The models of `RunService` and `RunnerService`."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from minutebook.api.models import Message, RowsPage, SessionRow
from minutebook.domain import limits
from minutebook.domain.entries import Outcome, ShortText
from minutebook.domain.messages import Part
from minutebook.domain.runs.choices import Choices, Harness, InteractionKind, Mode, Names, Verdict
from minutebook.domain.runs.events import Cause, Decider
from minutebook.domain.session.commands import SessionCommand
from minutebook.domain.session.state import State
from minutebook.domain.values import Count, Identifier, Model, Name, at_most


class RunReceipt(Model):
    session_id: str
    version: int
    token: str
    state: State
    run_id: str | None = None
    steer_id: str | None = None
    cursor: str = ""


class ListInteractions(Model):
    session_id: Name = ""
    owner: Name = ""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class Interaction(Model):
    id: str
    session_id: str
    session_title: str = ""
    owner: str
    run_id: str | None = None
    kind: InteractionKind
    parts: list[Part] = []
    verdicts: list[Verdict] = []
    choices: list[str] = []
    digest: str
    opened_at: datetime
    expires_at: datetime | None = None
    outlived_its_run: bool = False


class InteractionPage(Model):
    interactions: list[Interaction] = []
    next_page_token: str = ""


class ListHarnesses(Model):
    pass


class Harnesses(Model):
    harnesses: list[Harness] = []


class Offer(Model):
    runner: Identifier
    harnesses: Annotated[list[Harness], at_most(limits.FILTER_VALUES)] = []
    idle_session_ids: Annotated[list[Name], at_most(limits.OFFERED_NAMES)] = []
    leaving: bool = False
    stored_session_ids: Annotated[list[Name], at_most(limits.OFFERED_NAMES)] = []


class Releases(Model):
    session_ids: list[str] = []


class ClaimRun(Model):
    runner: Identifier
    harnesses: Annotated[list[Identifier], at_most(limits.FILTER_VALUES)] = []
    places: Annotated[dict[Identifier, Identifier], at_most(limits.FILTER_VALUES)] = {}
    lease_seconds: Annotated[int, Field(ge=1, le=3600)] = 30
    session_id: Name = ""
    wait: bool = False


class Assignment(Model):
    session: SessionRow
    run_id: str
    lease: int
    cause: Cause
    choices: Choices
    prompt: list[Message] = []
    context_version: int = 0
    agent_session_id: str = ""
    agent_run_id: str = ""
    agent_cost_usd: float = 0.0
    unseen: list[Message] = []
    briefed: bool = False
    mcp_servers: Names | None = None
    credential: str = Field("", repr=False)
    credential_key: str = Field("", repr=False)


class Claimed(Model):
    assignment: Assignment | None = None


class PollRun(Model):
    session_id: Name
    lease: Count
    after: Count = 0


class Ruling(Model):
    interaction_id: str
    verdict: Verdict
    by: Decider
    answer: str = ""


class Orders(Model):
    version: int = 0
    stop: str | None = None
    mode: Mode = "default"
    rulings: list[Ruling] = []
    stopped_subagents: list[str] = []


class FinishTurn(SessionCommand):
    lease: Count
    outcome: Outcome = "completed"
    stop_reason: Identifier | None = None
    error: ShortText = ""
    retryable: bool = False


class NextTurn(Model):
    prompt: list[Message] = []
    token: str = ""
