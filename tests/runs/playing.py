"""A runner, played by hand through the client."""

from minutebook.domain.runs.choices import Harness
from tests.processes import wait_until

LEASE_SECONDS = 600
ECHO = Harness(
    name="echo",
    capabilities=["image", "compact"],
    modes=["default", "plan", "accept_edits"],
    models=["small", "large"],
    reasoning_efforts=["low", "high"],
    commands=[{"name": "review", "description": "Review the changes"}],
    workspaces=["shop"],
)


class Runner:
    def __init__(self, book, name="runner-1"):
        self.book, self.name = book, name

    def claim(self, harness="echo", **options):
        options.setdefault("lease_seconds", LEASE_SECONDS)
        assignment = self.book.claim_run(self.name, [harness], **options)
        return assignment and Run(self.book, assignment)

    def start(self, **options):
        run = self.claim(**options)
        context = "native" if run.assignment.agent_session_id else "handover"
        run.append({"type": "run_start", "harness_session_id": "its-own", "context": context})
        return run


class Run:
    def __init__(self, book, assignment):
        self.book, self.assignment = book, assignment
        self.id, self.session, self.lease = (
            assignment.run_id,
            assignment.session.id,
            assignment.lease,
        )
        self.prompt = [message.text for message in assignment.prompt]

    def append(self, *entries, **options):
        return self.book.append(self.session, entries, lease=self.lease, **options)

    def poll(self, after=0):
        return self.book.poll_run(self.session, self.lease, after=after)

    def rulings(self):
        return [(it.interaction_id, it.verdict, it.by) for it in self.poll().rulings]

    def finish(self, *outcome, **options):
        """The texts of the steers that keep it going."""
        return [
            it.text for it in self.book.finish_turn(self.session, self.lease, *outcome, **options)
        ]


def ending(book, session):
    """The state and stop reason, once the session has no run."""
    row = wait_until(lambda: (row := book.get_session(session)).run_id is None and row)
    return row.state, row.stop_reason


def lose(site, book, run):
    """Its runner says nothing more, until the server has noticed."""
    site.skip(LEASE_SECONDS)
    wait_until(lambda: book.get_session(run.session).run_id != run.id)


def events(book, session, kind):
    return [event for event in book.events(session) if event.type == f"session.{kind}"]
