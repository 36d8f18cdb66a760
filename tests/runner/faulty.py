"""The agent that its second argument names, with the one fault that its first names."""

import os
import runpy
import signal
import sys
import time
from pathlib import Path

FAULT = sys.argv[1]
agent = runpy.run_path(sys.argv[2])


def handle(method, params, usual=agent["handle"]):
    if (FAULT, method) in [("amnesia", "session/load"), ("unpaid", "session/prompt")]:
        raise RuntimeError(f"no luck with {os.environ.get('API_KEY')}")
    if method == "session/prompt":
        session = agent["sessions"][params["sessionId"]]
        if FAULT == "one_turn" and session.heard:
            raise RuntimeError("once is enough")
        if FAULT == "mute":
            return {"stopReason": "end_turn"}
        if FAULT == "grabby":
            Path.home().joinpath("granted").write_text(session.permitted(toolCallId="t"))
    answer = usual(method, params)
    changes = {
        ("old", "initialize"): {"protocolVersion": 0},
        ("new", "initialize"): {"protocolVersion": 2},
        ("nameless", "session/new"): {"sessionId": None},
        ("endless", "session/prompt"): {"stopReason": None},
        ("unmoved", "session/prompt"): {"stopReason": "end_turn"},
    }
    return answer | changes.get((FAULT, method), {})


agent["answer"].__globals__["handle"] = handle
if FAULT == "chatty":
    print("Welcome!", flush=True)
if FAULT == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if FAULT == "deaf":
    agent["listen"].__globals__["cancelled"] = type("Sieve", (set,), {"add": lambda *_: None})()
agent["listen"]()
if FAULT in ("stubborn", "lingering"):
    time.sleep(60)
os._exit(3 if FAULT == "grumpy" else 0)
