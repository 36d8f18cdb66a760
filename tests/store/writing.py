"""Builds writes for the recorder without going through any command."""

from contextlib import asynccontextmanager

from minutebook.commands.executor import Executor
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.domain.events import Change
from minutebook.domain.messages import TextPart
from minutebook.domain.session import events as e
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_batch import Write
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.unit_of_work import UnitOfWork

MASTER_SECRET = bytes(range(32))
HOUR_MICROS = 3600 * 10**6


class Clock:
    def __init__(self):
        self.micros = 1_700_000_000 * 10**6

    def __call__(self):
        return self.micros


def said(text, **change):
    facts = e.MessageAppended(message_id="m", role="user")
    return Change(facts, e.MessageContent(parts=[TextPart(text=text)]), **change)


def texts(log, key):
    """What each message says, with None for one that is erased."""
    contents = map(log.open, log.stream(key.id, types=[e.MessageAppended.type]))
    return [content and content.parts[0].text for content in contents]


class Writer:
    def __init__(self, log, caller):
        self.log = log
        self.caller = caller

    def stream(self, *changes):
        """Commit a new session, and return its key."""
        key = Key.generate()
        assert self.commit(self.start(key), self.extend(key, 1, *changes)) == [True, True]
        return key

    def start(self, key):
        pending = UnitOfWork(self.caller)
        pending.start(key, self.log.keys.master, Change(e.SessionCreated(kind="main")))
        return pending

    def extend(self, key, version, *changes, **terms):
        pending = UnitOfWork(self.caller)
        pending.extend(key, version, changes)
        for name, value in terms.items():
            setattr(pending.conditions, name, value)
        return pending

    def destroy(self, key, version):
        return self.extend(key, version, Change(e.KeyDestroyed()), destroys=[key.id])

    def write(self, pending):
        return Write(list(map(self.log.mapper.to_stored_event, pending.drafts)), pending.conditions)

    def commit(self, *group):
        """Commit as one group, and say of each write whether it was stored."""
        outcomes = self.log.commit(list(map(self.write, group)))
        return [not isinstance(outcome, WriteConflict) for outcome in outcomes]


@asynccontextmanager
async def commands_on(log):
    committer = Committer(log, lambda _events: None)
    executor = Executor(log, committer)
    try:
        yield SessionCommands(log, executor)
    finally:
        await executor.close()
        await committer.close()
