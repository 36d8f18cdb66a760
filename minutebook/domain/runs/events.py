"""The events of runs that a runner drives, and of what their agents ask."""

from datetime import datetime
from typing import Literal

from minutebook.domain.events import Content
from minutebook.domain.runs.choices import Choices, InteractionKind, Verdict
from minutebook.domain.session.events import EventRef, MessageContent, SessionFacts, TextContent

Cause = Literal["prompt", "steer", "retry", "compact", "verdict", "schedule", "request", "replay"]
Decider = Literal["person", "editor", "remembered", "policy", "expiry"]


class SessionConfigured(SessionFacts):
    """The choices are now these. A change of mode also reaches the run that is going."""

    type = "session.configured"

    choices: Choices


class RunQueued(SessionFacts):
    """A run waits for a runner. Its prompt is the messages at `repeats`, and those that follow.

    `grants` holds the subjects that were allowed once by verdicts which outlived their own run.
    `request` is the version of the service's message that it answers: with `seeding`, second.
    `replay_left` counts a replay's turns after this one.
    """

    type = "session.run_queued"

    run_id: str
    cause: Cause
    choices: Choices
    queued_at: datetime
    deadline: datetime | None = None
    repeats: list[int] = []
    grants: list[str] = []
    request: int | None = None
    seeding: bool = False
    replay_left: int = 0


class ReplayPlanned(SessionFacts):
    """The prompts of these turns are to be sent again, each once the run before it completes."""

    type = "session.replay_planned"

    turns: list[list[EventRef]] = []


class RunClaimed(SessionFacts):
    """A runner holds the run's lease. This event's version is the fencing token.

    `place` identifies the folder behind the workspace's name. Later runs go only to that one.
    """

    type = "session.run_claimed"

    run_id: str
    principal: str
    runner: str
    lease_seconds: int
    claimed_at: datetime
    place: str | None = None


class TurnEnded(SessionFacts):
    """The agent has answered, and the run goes on with the steers that follow."""

    type = "session.turn_ended"

    stop_reason: str | None = None


class StopRequested(SessionFacts):
    """The run, or one subagent of it, is to stop. What it does until then is still recorded.

    A run that its runner has not ended by the `deadline` is ended by the server.
    """

    type = "session.stop_requested"

    run_id: str
    reason: str
    subagent_id: str | None = None
    deadline: datetime | None = None


class SteerQueued(SessionFacts):
    """A message waits for the end of the agent's answer. If `bound`, it is for this run alone."""

    type = "session.steer_queued"
    content_model = MessageContent

    steer_id: str
    bound: bool = False


class SteerClosed(SessionFacts):
    """The steer became a message, was taken back, or went with its run."""

    type = "session.steer_closed"

    steer_id: str
    outcome: Literal["delivered", "retracted", "dropped"]


class InteractionContent(MessageContent):
    choices: list[str] = []


class InteractionOpened(SessionFacts):
    """The agent asks for a permission, a plan's approval or an answer.

    Both are keyed digests: `digest` of all that is shown, `subject` of the tool and its arguments.
    """

    type = "session.interaction_opened"
    content_model = InteractionContent

    interaction_id: str
    kind: InteractionKind
    digest: str
    subject: str
    verdicts: list[Verdict]
    tool: str | None = None
    call_id: str | None = None
    expires_at: datetime | None = None


class InteractionAnswered(SessionFacts):
    """The actor gave a verdict on what has this digest. The content is a question's answer."""

    type = "session.interaction_answered"
    content_model = TextContent

    interaction_id: str
    verdict: Verdict
    by: Decider
    digest: str


class InteractionClosed(SessionFacts):
    """The verdict is being passed to the agent or, without `delivered`, nobody waits any more."""

    type = "session.interaction_closed"

    interaction_id: str
    delivered: bool = False


class BranchContent(Content):
    branch: str = ""


class WorkspaceObserved(SessionFacts):
    """The workspace's git checkout is at this revision, on the branch in the content."""

    type = "session.workspace_observed"
    content_model = BranchContent

    revision: str | None = None


class SessionClosed(SessionFacts):
    """Its agent is released. The history stays, and a prompt starts an agent again."""

    type = "session.closed"
