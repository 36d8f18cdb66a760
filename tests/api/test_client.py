"""The client as a part of someone else's program: its life, its retries and its settings."""

import asyncio
import inspect
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from minutebook import AsyncClient, Client
from minutebook.client.transport import remote
from minutebook.dispatch.dispatcher import Dispatcher
from minutebook.domain import errors
from minutebook.host.settings import Settings
from minutebook.stream.follower import Follower
from minutebook.wire import protobuf
from tests.api.calls import refused, texts, user
from tests.processes import wait_until


def python(script, *arguments):
    """What a script prints. It must succeed with nothing, not even a warning, on stderr."""
    command = [sys.executable, "-W", "always", "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_both_clients_have_the_same_methods_with_the_same_parameters():
    def surface(client):
        return {
            name: inspect.signature(method).parameters
            for name, method in inspect.getmembers(client)
            if name == "__init__" or not name.startswith("_")
        }

    blocking, asynchronous = surface(Client), surface(AsyncClient)
    del asynchronous["over"]  # Its transport lives on the caller's own loop.
    del blocking["submit"]  # Only this one has a loop of its own.
    assert blocking == asynchronous


def test_a_remote_client_loads_nothing_of_the_server(shared_server):
    script = """
import sys
from minutebook import Client

with Client(*sys.argv[1:]) as book:
    book.append(book.create_session().id, {"role": "user", "text": "Hello"})
print(*sys.modules)
"""
    loaded = python(script, shared_server.grpc, shared_server.token).split()
    packages = {name.split(".")[1] for name in loaded if name.startswith("minutebook.")}
    assert packages == {"client", "connections", "process_forks", "api", "wire", "domain"}
    assert not {"sqlite3", "eventsourcing", "cryptography", "grpc", "kafka"} & set(loaded)


def test_closing_with_watches_open_leaves_no_warning_and_no_thread(address):
    script = """
import asyncio, sys, threading
from minutebook import AsyncClient, Client

with Client(*sys.argv[1:]) as book:
    session = book.create_session().id
    book.append(session, {"role": "user", "text": "Hello"})
    next(book.watch(session))
    kept = book.watch(session)
    next(kept)

async def main():
    async with AsyncClient(*sys.argv[1:]) as book:
        await book.append(session, {"role": "user", "text": "Hello"})
        await anext(book.watch(session))
        kept = book.watch(session)
        await anext(kept)

asyncio.run(main())
print([thread.name for thread in threading.enumerate()])
"""
    assert python(script, *address) == "['MainThread']\n"


def test_closing_fails_the_calls_that_other_threads_have_under_way(address):
    book, stored = Client(*address), []
    session = book.create_session().id
    watch = book.watch(book.create_session().id, from_now=True)
    next(watch)

    def write():
        while True:
            stored.append(book.append(session, user("More")))

    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(next, watch), *(pool.submit(write) for _ in range(4))]
        wait_until(lambda: len(stored) > 20)
        book.close()
        assert [call.exception(30).code for call in calls] == ["misconfigured"] * 5
    book.close()
    with refused("misconfigured"):
        book.server_info()


async def test_closing_fails_the_calls_that_other_tasks_have_under_way(address):
    before = asyncio.all_tasks()
    book = AsyncClient(*address)
    session = (await book.create_session()).id
    watch = book.watch((await book.create_session()).id, from_now=True)
    await anext(watch)

    async def write():
        while True:
            await book.append(session, user("More"))

    calls = [asyncio.create_task(work) for work in (anext(watch), write(), write())]
    await book.append(session, user("Meanwhile"))
    await book.close()

    failures = await asyncio.gather(*calls, return_exceptions=True)
    assert [failure.code for failure in failures] == ["misconfigured"] * 3
    assert asyncio.all_tasks() == before


async def test_a_cancelled_call_leaves_the_client_usable(address):
    async with AsyncClient(*address) as book:
        session = (await book.create_session()).id
        watch = book.watch(session, from_now=True)
        await anext(watch)
        for call in (anext(watch), book.append(session, user("Perhaps"))):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0):
                    await call

        receipt = await book.append(session, user("Surely"), read_last=1)
        assert receipt.messages[0].text == "Surely"


async def test_concurrent_appends_are_packed_into_frames_and_keep_their_order(
    shared_server, monkeypatch
):
    sizes, frame = [], remote._AppendStream._frame

    def counted(stream):
        data = frame(stream)
        sizes.append(len(protobuf.parse(data, "AppendStreamRequest").appends))
        return data

    monkeypatch.setattr(remote._AppendStream, "_frame", counted)
    async with AsyncClient(shared_server.grpc, shared_server.token) as book:
        session = (await book.create_session()).id
        receipts = await asyncio.gather(*(book.append(session, user("x")) for _ in range(300)))

    assert sizes == [256, 44]
    assert [receipt.version for receipt in receipts] == list(range(2, 302))


def test_an_append_whose_answer_was_lost_is_repeated_and_stored_once(monkeypatch):
    call, lost = Dispatcher.call, []

    async def forgetful(api, caller, method, request):
        response = await call(api, caller, method, request)
        if method.name == "Append" and len(lost) < 2:
            lost.append(response)
            raise errors.Unavailable
        return response

    monkeypatch.setattr(Dispatcher, "call", forgetful)
    with Client() as book:
        session = book.create_session().id
        assert [book.append(session, user("Once"))] * 2 == lost
        assert texts(book, session) == ["Once"]


@pytest.mark.parametrize(
    "refusal", [errors.Overloaded(), errors.StorageFull(), errors.RateLimited("Too fast.")]
)
@pytest.mark.parametrize(
    "doubt",
    [
        errors.Unavailable("No answer."),
        errors.ProjectionBehind("Stored, but not readable.", stored_version=2),
        errors.Overloaded("Half done.", begun="delete"),
    ],
)
def test_a_refused_retry_does_not_deny_that_an_earlier_try_was_stored(monkeypatch, refusal, doubt):
    call, stored = Dispatcher.call, []

    async def failing(api, caller, method, request):
        if method.name != "Append":
            return await call(api, caller, method, request)
        if stored:
            raise refusal
        stored.append(await call(api, caller, method, request))
        raise doubt

    monkeypatch.setattr(Dispatcher, "call", failing)
    with Client(timeout_seconds=0.2) as book:
        session = book.create_session().id
        with pytest.raises(type(doubt), match=f"{doubt} A retry was then refused") as raised:
            book.append(session, user("Stored"))
        assert raised.value.details == {**doubt.details, "retry": refusal.code}
        with refused(refusal.code):
            book.append(session, user("Refused at each try"))
        assert texts(book, session) == ["Stored"]


def test_a_query_is_refused_rather_than_answered_stale(servers):
    gateway = servers("--roles", "gateway", limits={"CATCH_UP_SECONDS": 0.2})
    with gateway.client(timeout_seconds=0.1) as hasty, gateway.client() as book:
        session = book.create_session("Unseen").id
        for query in (hasty.list_sessions, lambda: hasty.transcript_page(session, view="context")):
            with refused("projection_behind", position="0"):
                query()

        servers()
        assert [row.title for row in book.sessions()] == ["Unseen"]


def test_a_client_whose_writes_were_lost_is_told_so_once(server, home, tmp_path):
    shutil.copytree(home, tmp_path / "backup")
    with server.client() as book:
        book.create_session("Lost")
        server.stop(signal.SIGKILL)
        shutil.rmtree(home)
        (tmp_path / "backup").rename(home)
        server.start()

        with refused("token_expired"):
            book.list_sessions()
        assert book.list_sessions().total == 0


def test_a_later_write_does_not_hide_that_an_earlier_one_was_lost(monkeypatch):
    call, epochs = Dispatcher.call, iter(["0" * 32])

    async def failing_over(api, caller, method, request):
        response = await call(api, caller, method, request)
        if method.name == "CreateSession" and (lost := next(epochs, None)):
            return response.changed({"token": f"{lost}.1"})
        return response

    async def ask_at_once(book):
        queries = (book.list_sessions() for _ in range(3))
        return await asyncio.gather(*queries, return_exceptions=True)

    monkeypatch.setattr(Dispatcher, "call", failing_over)
    with Client() as book:
        book.create_session("Lost")
        book.create_session("Kept")

        answers = book.submit(ask_at_once).result()

        assert sorted(getattr(it, "code", "ok") for it in answers) == ["ok", "ok", "token_expired"]
        assert book.list_sessions().sessions[0].title == "Kept"


async def test_a_loop_that_dies_in_process_fails_watches_instead_of_silencing_them(monkeypatch):
    die = asyncio.Event()

    async def run(_follower):
        await die.wait()
        raise RuntimeError("SECRET")

    monkeypatch.setattr(Follower, "run", run)
    async with AsyncClient() as book:
        watch = book.watch()
        await anext(watch)
        die.set()
        with refused("internal") as caught:
            await anext(watch)
    assert "SECRET" not in str(caught.value)


def test_an_argument_beats_the_environment_which_beats_the_file(home, monkeypatch):
    home.mkdir()
    (home / "minutebook.toml").write_text('grpc = "file:1"\nhttp = "file:2"\nsearch = false\n')
    monkeypatch.setenv("MINUTEBOOK_GRPC", "environment:1")
    monkeypatch.setenv("MINUTEBOOK_HTTP", "environment:2")
    monkeypatch.setenv("MINUTEBOOK_ROLES", "gateway, jobs")

    settings = Settings.load(grpc="argument:1", http=None)

    assert (settings.grpc, settings.http, settings.search) == ("argument:1", "environment:2", False)
    assert settings.roles == ["gateway", "jobs"]


def test_the_file_and_the_environment_can_name_a_server(shared_server, home, monkeypatch):
    home.mkdir()
    (home / "minutebook.toml").write_text(f"server = {json.dumps(shared_server.grpc)}")
    with Client() as book, refused("unauthenticated"):
        book.server_info()
    monkeypatch.setenv("MINUTEBOOK_TOKEN", shared_server.token)
    with Client() as book:
        assert book.server_info().api_major == 1
    assert not (home / "log.db").exists()


@pytest.mark.parametrize("text", ["search =", "serach = true", 'search = "perhaps"'])
def test_a_setting_that_cannot_be_used_is_refused(home, text):
    home.mkdir()
    (home / "minutebook.toml").write_text(text)
    with refused("misconfigured"), Client() as book:
        book.server_info()


def test_search_can_be_switched_off(home, monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_SEARCH", "false")
    with Client() as book:
        info = book.server_info()
        assert set(info.features) - set(info.capabilities) == {"search", "actions"}
        with refused("search_disabled"):
            book.search_page("anything")


def test_clients_that_come_and_go_side_by_side_print_nothing(shared_server):
    script = """
import sys
from concurrent.futures import ThreadPoolExecutor
from minutebook import Client

def visit(_):
    with Client(*sys.argv[1:]) as book:
        session = book.create_session().id
        book.append(session, {"role": "user", "text": "Hello"})
        watch = book.watch(session)
        return next(watch).event.version

with ThreadPoolExecutor(3) as pool:
    print(sum(pool.map(visit, range(30))))
"""
    assert python(script, shared_server.grpc, shared_server.token) == "30\n"


def test_a_program_that_never_closes_its_client_ends_quietly():
    program = "import minutebook; book = minutebook.Client(); book.create_session('Kept')"

    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)

    assert (ran.returncode, ran.stderr) == (0, b"")
    with Client() as book:
        assert [row.title for row in book.sessions()] == ["Kept"]


def test_an_adapter_loads_its_framework_when_asked_and_names_the_extra_if_it_is_missing():
    program = """
import sys
from minutebook.client import adk, claude, langgraph, openai_agents

frameworks = ["google.adk", "claude_agent_sdk", "langchain_core", "agents"]
assert not sys.modules.keys() & frameworks
sys.modules.update(dict.fromkeys(frameworks))
for use in (
    lambda: adk.MinutebookSessionService,
    lambda: claude.MinutebookSessionStore,
    lambda: langgraph.MinutebookSaver,
    lambda: openai_agents.MinutebookSession("id"),
):
    try:
        use()
    except ImportError as error:
        print(str(error).split("'")[1])
"""
    extras = ["adk", "claude", "langgraph", "openai-agents"]
    assert python(program).split() == [f"minutebook[{name}]" for name in extras]
