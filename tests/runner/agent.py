"""A small ACP agent, which does what the last block of its prompt begins with.

With `--bare` it has no modes, models or commands, and cannot resume a session. With `--forgetful`
it only cannot resume.
"""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

BARE = "--bare" in sys.argv
STATE = Path.home() / "agent-sessions"
GATES = Path.home() / "gates"
OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind}
    for kind in ("allow_always", "allow_once", "reject_once")
]
writing = threading.Lock()
answers = {}
sessions = {}
cancelled = set()


def write(data):
    with writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**frame):
    write(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")


def identity(pid):
    """A sandbox may number processes anew, so each is also known by its start and namespace."""
    started = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    return f"{pid}@{started}/{os.readlink('/proc/self/ns/pid')}"


def request(method, **params):
    answers[id_ := uuid.uuid4().hex] = answer = queue.Queue()
    send(id=id_, method=method, params=params)
    return answer.get()


class Session:
    def __init__(self, id_, params=None):
        self.id, self.params, self.file = id_, params, STATE / id_
        self.heard = json.loads(self.file.read_text()) if self.file.exists() else []
        self.mode, self.chosen = "ask", {"model": "acme/small", "thought_level": "low"}
        self.tools = None
        sessions[id_] = self

    def state(self):
        values = {"model": ["acme/small", "acme/large"], "thought_level": ["low", "high"]}
        modes = [{"id": id_, "name": id_} for id_ in ("ask", "plan", "acceptEdits")]
        options = [
            {"id": key, "category": key, "currentValue": value, "type": "select"}
            | {"options": [{"value": each, "name": each} for each in values[key]]}
            for key, value in self.chosen.items()
        ]
        rich = {"modes": {"currentModeId": self.mode, "availableModes": modes}}
        return {} if BARE else rich | {"configOptions": options}

    def update(self, kind, /, **fields):
        update = {"sessionUpdate": kind, **fields}
        send(method="session/update", params={"sessionId": self.id, "update": update})

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def permitted(self, options=OPTIONS, **call):
        asked = {"sessionId": self.id, "toolCall": call, "options": options}
        return request("session/request_permission", **asked)["outcome"].get("optionId", "")

    def prompt(self, blocks):
        if blocks[-1].get("text") == "refuse":
            raise RuntimeError("not now")
        cancelled.discard(self.id)
        self.heard.append(blocks)
        STATE.mkdir(exist_ok=True)
        self.file.write_text(json.dumps(self.heard))
        said = [block["text"] for block in blocks if block["type"] == "text"][-1]
        if said.endswith("Go on from where you stopped."):
            said = json.dumps(self.heard).partition("afterwards ")[2].partition(".")[0] or said
        if "now approved" in said:
            said = re.search(r"touch \w+", said)[0]
        verb, _, rest = said.partition(" ")
        getattr(self, f"do_{verb.strip('/')}", self.greet)(rest)
        usage = {"inputTokens": 100, "outputTokens": 7, "totalTokens": 107}
        return {"stopReason": "cancelled" if self.id in cancelled else "end_turn", "usage": usage}

    def greet(self, _):
        for word in ("Hello ", "from ", "the model."):
            self.say(word)

    def do_touch(self, names):
        for name in names.split():
            call = {"toolCallId": uuid.uuid4().hex}
            self.update("tool_call", **call, title="touch", kind="execute")
            chosen = self.permitted(**call, title=f"touch {name}", rawInput={"name": name})
            if chosen.startswith("allow"):
                Path(self.params["cwd"], name).touch()
                self.update("tool_call_update", **call, status="completed", rawOutput=chosen)
        self.say("Done.")

    def do_work(self, how):
        for _ in range(1000):
            call = {"toolCallId": uuid.uuid4().hex, "name": "step"}
            self.update("tool_call", **call, title="Step", status="in_progress")
            time.sleep(60 if how == "slowly" else 0.02)
            self.update("tool_call_update", **call, status=how or "completed")
            if self.id in cancelled:
                return

    def do_ramble(self, how):
        while how == "deafly" or self.id not in cancelled:
            self.say("and on ")
            time.sleep(0.02)

    def do_wait(self, name):
        self.say("Waiting.")
        while not Path(name).exists() and self.id not in cancelled:
            time.sleep(0.01)
        self.say(" Over.")

    def do_recall(self, _):
        self.say(" ".join(re.findall(r"magic-\w+", json.dumps(self.heard))) or "Nothing")

    def do_Review(self, _):
        """So begins the question of a reflection."""
        transcript = self.heard[-1][-2]["text"]
        number, word = re.search(r'"n": (\d+).*?(magic-\w+)', transcript).groups()
        fact = {"key": "code-word", "value": word, "evidence": [int(number)]}
        self.say(json.dumps({"candidates": [fact]}))

    def do_Below(self, message):
        """So begins a message that came through a service's channel."""
        verb, _, rest = message.splitlines()[2].partition(" ")
        getattr(self, f"do_{verb}", self.greet)(rest)

    def do_use(self, calls):
        """Calls tools of its first MCP server, which it keeps, and says what they gave."""
        server = self.params["mcpServers"][0]
        asked = [{"method": "tools/list"}]
        asked += [{"method": "tools/call", "params": it} for it in json.loads(calls)]
        self.tools = self.tools or subprocess.Popen(
            [server["command"], *server["args"]],
            env={"PATH": os.environ["PATH"]} | {it["name"]: it["value"] for it in server["env"]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.tools.stdin.write("".join(json.dumps({"id": 1, **it}) + "\n" for it in asked).encode())
        self.tools.stdin.flush()
        self.say(json.dumps([json.loads(self.tools.stdout.readline())["result"] for _ in asked]))

    def do_try(self, commands):
        """Says what each shell command printed, or null for one that failed."""
        ran = {
            name: subprocess.run(it, shell=True, capture_output=True, text=True, input="")
            for name, it in json.loads(commands).items()
        }
        self.say(json.dumps({k: None if it.returncode else it.stdout for k, it in ran.items()}))

    def do_tell(self, _):
        about = {
            "pid": identity(os.getpid()),
            "env": dict(os.environ),
            "mode": self.mode,
            **self.chosen,
        }
        self.say(json.dumps({**about, **self.params, "cwd": os.getcwd(), "heard": self.heard}))

    def do_plan(self, _):
        plan = [{"type": "content", "content": {"type": "text", "text": "1. Do it"}}]
        call = {"toolCallId": "p", "title": "Ready?", "kind": "switch_mode", "content": plan}
        chosen = self.permitted(**call)
        self.update("tool_call_update", toolCallId="p", status="completed")
        self.say(f"{chosen} in {self.mode}")

    def do_interrupt(self, text):
        threading.Timer(0.5, lambda: (self.say(text), Path("said").touch())).start()
        self.do_touch("a")

    def do_linger(self, _):
        threading.Timer(0.3, lambda: (self.say("Late."), Path("said").touch())).start()

    def do_ask(self, schema):
        form = {"mode": "form", "message": "Tell me", "requestedSchema": json.loads(schema)}
        self.say(json.dumps(request("elicitation/create", sessionId=self.id, **form)))

    def do_delegate(self, task):
        child = Session(f"child-{uuid.uuid4().hex}", self.params)
        about = {"sessionId": child.id, "title": "Helper", "capabilities": {"cancel": {}}}
        link = [{"type": "session", "sessionId": child.id}]
        self.update("subagent_update", **about, state={"state": "running"})
        self.update(
            "tool_call", toolCallId="spawn", name="task", status="in_progress", content=link
        )
        ending = child.prompt([{"type": "text", "text": task}])
        self.update("subagent_update", sessionId=child.id, state={"state": "idle", **ending})
        self.update("tool_call_update", toolCallId="spawn", status="completed")
        self.say("Delegated.")

    def do_compact(self, _):
        summary = [{"type": "text", "text": "In short."}]
        self.update("compaction_update", compactionId="c", status="completed", summary=summary)

    def do_emit(self, updates):
        for update in json.loads(updates):
            self.update(update.pop("sessionUpdate"), **update)
        time.sleep(0.3)

    def do_shell(self, command):
        subprocess.run(command, shell=True, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)

    def do_misbehave(self, how):
        stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
        daemon = subprocess.Popen([sys.executable, "-c", stubborn], start_new_session=True)
        self.say(f"{identity(os.getpid())} {identity(daemon.pid)}")
        print("my last words", file=sys.stderr, flush=True)
        if how == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "mutiny":
            os.kill(daemon.pid, signal.SIGKILL)
            os.kill(os.getppid(), signal.SIGKILL)
            if os.fork():  # Its standard input closing would end the first process.
                time.sleep(600)
            self.say(f" {identity(os.getpid())}")
        if how == "error":
            raise RuntimeError("the model is away")
        while True:
            if how == "garbage":
                write(b"\xff not JSON\n[1]\n" + b"[" * 100_000 + b"\n")
            elif how == "line":
                write(b"x" * 2**20)
            elif how == "flood":
                self.say("y" * 2**16)
            elif how == "stderr":
                sys.stderr.write("z" * 2**16)
            else:
                time.sleep(1)


def handle(method, params):
    session = sessions.get(params.get("sessionId"))
    if method == "initialize":
        while (GATES / "slow-start").exists():
            time.sleep(0.01)
        able = {"loadSession": "--forgetful" not in sys.argv, "promptCapabilities": {"image": True}}
        info = {"name": "Small Agent", "version": "1"}
        return {"protocolVersion": 1, "agentCapabilities": {} if BARE else able, "agentInfo": info}
    if method == "session/new":
        session = Session(uuid.uuid4().hex, params)
        commands = [] if BARE else [{"name": "compact", "description": "Shorten"}]
        session.update("available_commands_update", availableCommands=commands)
        return {"sessionId": session.id, **session.state()}
    if method == "session/load":
        (STATE / params["sessionId"]).stat()
        session = Session(params["sessionId"], params)
        session.say("replayed")
    elif method == "session/set_mode":
        while (GATES / "slow-mode").exists():
            time.sleep(0.01)
        session.mode = params["modeId"]
    elif method == "session/set_config_option":
        session.chosen[params["configId"]] = params["value"]
    else:
        return session.prompt(params["prompt"])
    return session.state()


def answer(frame):
    try:
        send(id=frame["id"], result=handle(frame["method"], frame["params"]))
    except Exception as error:
        send(id=frame["id"], error={"code": -32603, "message": str(error)})


def listen():
    for frame in map(json.loads, sys.stdin.buffer):
        if "method" not in frame:
            answers.pop(frame["id"]).put(frame.get("result"))
        elif frame["method"] == "session/cancel":
            cancelled.add(frame["params"]["sessionId"])
        else:
            threading.Thread(target=answer, args=[frame], daemon=True).start()


if __name__ == "__main__":
    listen()
    os._exit(0)
