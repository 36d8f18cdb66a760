"""Imports the bundled samples through a real server, and reads them back with the real command.

Everything happens in a scratch folder, which also stands in for HOME.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minutebook import Client
from minutebook.runner.sandbox import kinds
from minutebook.runner.sandbox.policy import Uncontainable

COMMAND = [sys.executable, "-m", "minutebook"]
SAMPLES = Path(__file__).parent / "samples"
INCIDENT = Path(__file__).parent / "security"
COLLEAGUE = "ada@example.com"
STEP_SECONDS = 60
REQUEST = "Run the refund tests."


class Shell:
    """Runs `minutebook` in the scratch folder, and ends the demo at the first step that fails."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._home = scratch / "home"
        self._environment = os.environ | {"HOME": str(scratch), "MINUTEBOOK_HOME": str(self._home)}

    def show(self, *arguments: str, expecting: str) -> str:
        prompt(*arguments)
        output = self._run(*arguments)
        print(output, end="")
        require(expecting in output, f"the output lacks {expecting!r}")
        return output

    def save(self, *arguments: str, to: str) -> None:
        print(f"$ minutebook {shlex.join(arguments)} | tee {to}", flush=True)
        output = self._run(*arguments)
        print(output, end="")
        (self._scratch / to).write_text(output, "utf-8")

    def rows(self, *arguments: str) -> list[Any]:
        return [json.loads(line) for line in self._run(*arguments, "--json").splitlines()]

    def watch(self, *arguments: str) -> tuple[str, str]:
        """Presses Ctrl-C once the watch is live. Returns the replayed events and the cursor."""
        prompt("watch", *arguments)
        replayed = ""
        with self._started("watch", *arguments) as (process, lines):
            for line in lines:
                print(line, end="")
                if "── live ──" in line:
                    process.send_signal(signal.SIGINT)
                    break
                replayed += line
            farewell = "".join(lines).strip()
        print(f"^C\n{farewell}")
        require("--after" in farewell, "the watch gave no cursor")
        return replayed, farewell.split()[-1]

    def run_and_allow(self, *arguments: str) -> str:
        """Runs an agent, approves its request from another process, and returns the output."""
        prompt("run", *arguments)
        printed = ""
        with self._started("run", *arguments) as (_, lines):
            for line in lines:
                print(line, end="")
                printed += line
                if asked := re.search(r"minutebook approvals allow (\w+)", line):
                    self.show("approvals", "allow", asked[1], expecting="")
        return printed

    def make_tape(self) -> str:
        """Records a run with an approval, and configures the harness `tape` to play it back."""
        call = {"type": "tool_call", "call_id": "1", "name": "bash"}
        call["arguments"] = json.dumps({"command": "pytest tests/test_refunds.py"})
        result = {"type": "tool_result", "call_id": "1", "text": "12 passed in 0.31s"}
        with Client(home=self._home) as book:
            tape = book.create_session("A recording with an approval").id
            book.begin_run(tape)
            entries: list[dict[str, Any]] = [
                {"role": "user", "text": REQUEST},
                {"role": "assistant", "text": "I will run them now.", "parts": [call]},
                {"type": "ask", "id": "tests", "text": "Run the tests", "parts": [call]},
                {"type": "ask_end", "id": "tests", "verdict": "allow_once"},
                {"role": "tool", "parts": [result]},
                {"role": "assistant", "text": "All 12 pass."},
            ]
            book.append(tape, entries)
            book.end_run(tape)
        command = json.dumps([*COMMAND, "playback", tape])
        table = f"[harnesses.tape]\ncommand = {command}\n"
        try:
            kinds.choose("auto")
        except Uncontainable:
            print("No sandbox works on this machine, so the recording plays without one.")
            table += 'sandbox = "none"\n'
        (self._home / "minutebook.toml").write_text(table)
        return tape

    @contextmanager
    def serving(self) -> Iterator[None]:
        print("$ minutebook serve &")
        announcement, log = self._home / "server.json", self._scratch / "server.log"
        deadline = time.monotonic() + STEP_SECONDS
        with log.open("wb") as output, self._start("serve", output=output.fileno()) as server:
            try:
                while not announcement.exists():
                    starting = server.poll() is None and time.monotonic() < deadline
                    require(starting, f"the server did not start\n{log.read_text()}")
                    time.sleep(0.02)
                # Set the server, so no command opens the home itself.
                announced = json.loads(announcement.read_text())
                self._environment["MINUTEBOOK_SERVER"] = announced["grpc"]
                self._environment["MINUTEBOOK_TOKEN"] = announced["token"]
                print(f"gRPC on {announced['grpc']}")
                yield
            finally:
                server.terminate()

    @contextmanager
    def acting_as(self, person: str) -> Iterator[None]:
        print(f"$ export MINUTEBOOK_TOKEN=$(minutebook tokens create {person})")
        [issued], own = self.rows("tokens", "create", person), self._environment["MINUTEBOOK_TOKEN"]
        self._environment["MINUTEBOOK_TOKEN"] = issued["secret"]
        yield
        print("$ unset MINUTEBOOK_TOKEN")
        self._environment["MINUTEBOOK_TOKEN"] = own

    def _run(self, *arguments: str) -> str:
        with self._started(*arguments) as (_, lines):
            return "".join(lines)

    @contextmanager
    def _started(self, *arguments: str) -> Iterator[tuple[subprocess.Popen[str], Iterator[str]]]:
        with self._start(*arguments, output=subprocess.PIPE) as process:
            watchdog = threading.Timer(STEP_SECONDS, process.kill)
            watchdog.daemon = True
            watchdog.start()
            yield process, iter(process.stdout or ())
        watchdog.cancel()
        status = process.returncode
        require(status == 0, f"'minutebook {shlex.join(arguments)}' exited with {status}")

    def _start(self, *arguments: str, output: int) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*COMMAND, *arguments],
            cwd=self._scratch,
            env=self._environment | {"COLUMNS": str(shutil.get_terminal_size((100, 24)).columns)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )


def require(holds: bool, problem: str) -> None:
    if not holds:
        sys.exit(f"The demo failed: {problem}.")


def explain(step: str) -> None:
    print(f"\n# {step}")


def prompt(*arguments: str) -> None:
    print(f"$ minutebook {shlex.join(arguments)}", flush=True)


def tour(shell: Shell, tape: str) -> None:
    explain("Import transcripts from Claude Code, Codex and pi.")
    shell.show("import", "samples", expecting="6 files: 6 imported")

    explain("The inventory, newest activity first.")
    shell.show("sessions", "list", "--all", expecting="Fix refunds that are a cent short")

    [session] = shell.rows("sessions", "list", "--harness", "claude-code")
    short_id = session["id"][:8]
    explain(
        "Read a transcript. It includes messages that were compacted out of the model's context."
    )
    shell.show("sessions", "show", short_id, expecting="now rounds")

    version = str(shell.rows("sessions", "show", short_id)[2]["version"])
    explain("Read the same session at an earlier version.")
    then = shell.show("sessions", "show", short_id, "--at-version", version, expecting="pytest")
    require("now rounds" not in then, "the earlier version shows a later message")

    explain("Fork it there. The fork refers to its parent and copies nothing.")
    forked = shell.show("sessions", "fork", short_id, "--at-version", version, expecting="(fork)")
    fork_id = forked.splitlines()[1].split()[0]

    explain("Search every session.")
    shell.show("search", "rounding", expecting=short_id)

    explain("Watch the fork, stop, and resume: only what was missed is replayed.")
    _, cursor = shell.watch(fork_id)
    shell.show("sessions", "rename", fork_id, "Try Decimal instead", expecting="Try Decimal")
    missed, _ = shell.watch(fork_id, "--after", cursor)
    require(missed.count("\n") == 1 and "Try Decimal" in missed, "the watch did not resume")

    explain("Run an agent that asks before it acts. This one plays a recording, and needs no key.")
    said = shell.run_and_allow(REQUEST, "--harness", "tape")
    require("Permission" in said and "All 12 pass." in said, "the run did not ask and finish")
    [run] = shell.rows("sessions", "list", "--harness", "tape")
    shell.show("sessions", "diff", tape[:8], run["id"][:8], expecting="No difference")

    explain("Take the public key and a signed checkpoint, to keep away from the server.")
    shell.save("audit", "key", to="log.pub")
    shell.save("audit", "checkpoint", to="held.checkpoint")

    company_questions(shell)

    explain("Erase the session. Its key is destroyed, so its fork loses what it inherited too.")
    shell.show("sessions", "erase", short_id, "--yes", expecting="complete and signed")
    shown = shell.show("sessions", "show", fork_id, expecting="erased")
    require("pytest" not in shown, "the fork still shows its parent's words")

    explain("Rehash every event, and check the log against that earlier checkpoint.")
    held = ("--checkpoint", "held.checkpoint", "--key", "log.pub")
    shell.show("audit", "verify", *held, expecting="Recorded erasures explain")


def company_questions(shell: Shell) -> None:
    explain("A colleague records a session too. Each person belongs to a group from a given date.")
    with shell.acting_as(COLLEAGUE):
        shell.show("import", "incident", expecting="1 imported")
    for group, person in (("payments", "owner"), ("platform", COLLEAGUE)):
        shell.show("groups", "add", group, person, "--since", "2026-01-01", expecting=group)

    explain("Finance asks: what did we spend in March, by group and person?")
    march = ("--month", "2026-03", "--by", "group,person")
    spent = shell.show("usage", "--owner", "*", *march, expecting=COLLEAGUE)
    require("payments" in spent and "$" in spent, "the report lacks a group or its spend")

    explain("Security asks: whose agent touched .env, and who allowed it?")
    shell.show("actions", "--owner", "*", "--file", ".env", expecting=COLLEAGUE)

    explain(
        "Legal asks for everything of one person's from March, in a form that verifies offline."
    )
    dates = ("--since", "2026-03-01", "--until", "2026-04-01")
    shell.show("export", "--matter", "matter", "--person", COLLEAGUE, *dates, expecting="1 session")
    shell.show("audit", "verify-matter", "matter", "--key", "log.pub", expecting="Verified")


def main() -> None:
    # A shell ignores Ctrl-C in its background jobs, and the watch would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith("MINUTEBOOK_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="minutebook-demo-") as scratch:
        shutil.copytree(SAMPLES, Path(scratch, "samples"))
        shutil.copytree(INCIDENT, Path(scratch, "incident"))
        shell = Shell(Path(scratch))
        tape = shell.make_tape()
        with shell.serving():
            tour(shell, tape)
    explain("That home was a scratch folder, and is gone. To import and browse your own history:")
    program = Path(os.path.relpath(sys.executable)).with_name("minutebook")
    print(f"{program} import")
    print(f"{program} serve")


if __name__ == "__main__":
    main()
