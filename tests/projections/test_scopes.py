"""A query returns the data of exactly the owners in its scope."""

import pytest

from minutebook.api.events import READ_LOG
from minutebook.api.search import SEARCH
from minutebook.api.sessions import APPEND, CREATE_SESSION, GET_SESSION, LIST_SESSIONS
from minutebook.api.usage import GET_USAGE
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import HANDLERS
from minutebook.domain import errors
from minutebook.domain.owner_scope import OwnerScope
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import running
from minutebook.store.owner_directory import caller_for

PEOPLE = {"ada": "acme", "bob": "acme", "cy": "acme", "dee": "other"}
TOKENS = {"ada": 1, "bob": 10, "cy": 100, "dee": 1000}


@pytest.mark.parametrize(
    ("named", "seen"),
    [(["ada"], {"ada"}), (["ada", "cy"], {"ada", "cy"}), (None, {"ada", "bob", "cy"}), ([], set())],
    ids=["an owner", "a set", "the tenant", "nobody"],
)
async def test_a_query_covers_its_scope_and_nothing_else(named, seen):
    async with running(Settings.load()) as stack:
        callers, sessions = {}, {}
        for name, tenant in PEOPLE.items():
            who = callers[name] = caller_for(stack.store.log, tenant, "test", name)
            made = await stack.api.call(who, CREATE_SESSION, CREATE_SESSION.request(title=name))
            sessions[name] = made.session.id
            used = [{"type": "usage", "usage": {"input_tokens": TOKENS[name]}}]
            append = APPEND.request(session_id=made.session.id, entries=used)
            await stack.api.call(who, APPEND, append)
        owners = None if named is None else frozenset(callers[it].owner for it in named)
        context = Context(stack.api.backend, callers["ada"], OwnerScope("acme", owners))

        def ask(method, **fields):
            return HANDLERS[method](context, method.request(**fields))

        listed = await ask(LIST_SESSIONS, token="latest")
        assert {row.title for row in listed.parsed().sessions} == seen
        usage = await ask(GET_USAGE, token="latest")
        assert (usage.total.input_tokens or 0) == sum(TOKENS[name] for name in seen)
        log = await ask(READ_LOG)
        assert {it.owner for it in log.events} == {callers[name].owner for name in seen}
        for name in seen:
            assert (await ask(GET_SESSION, session_id=sessions[name])).session.title == name
        for name in PEOPLE.keys() - seen:
            with pytest.raises(errors.SessionNotFound):
                await ask(GET_SESSION, session_id=sessions[name])
        for name in PEOPLE:
            for regex in (False, True):
                found = await ask(SEARCH, text=name, regex=regex, token="latest")
                assert [hit.title for hit in found.hits] == [name] * (name in seen)
