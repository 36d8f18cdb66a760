"""A WSGI application that is using its client and its adapters when gunicorn forks it."""

import asyncio
import os
import threading
import uuid

from langgraph.graph import START, MessagesState, StateGraph

from minutebook import Client
from minutebook.client.claude import MinutebookSessionStore
from minutebook.client.langgraph import MinutebookSaver

book, store = Client(), MinutebookSessionStore()
builder = StateGraph(MessagesState).add_node("nothing", lambda _: {}).add_edge(START, "nothing")
graph = builder.compile(MinutebookSaver())
session = book.create_session(key="shared").id


def work(name):
    book.append(session, {"role": "user", "text": name})
    entry = {"type": "user", "uuid": str(uuid.uuid4()), "message": {"content": name}}
    asyncio.run(store.append({"project_key": "p", "session_id": "s"}, [entry]))
    asyncio.run(store.flush())
    graph.invoke({"messages": [name]}, {"configurable": {"thread_id": name}})


def keep_busy():
    while True:
        book.append(session, {"role": "user", "text": "master"})
        asyncio.run(store.load({"project_key": "p", "session_id": "s"}))


def application(environ, start_response):
    work(environ["QUERY_STRING"])
    with Client() as own:
        assert own.get_session(key="shared").id == session
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]


work("master")
threading.Thread(target=keep_busy, daemon=True).start()
