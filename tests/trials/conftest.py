import json
import subprocess

import pytest

from tests.runner.rig import AGENT, configure, usable


class Shop:
    """A folder of cases, and a repository whose `price` is 2 but was 1 at the revision `old`."""

    def __init__(self, folder, home):
        self.home, self.path, self.cases = home, folder / "shop", folder / "cases"
        self.gates = folder / "gates"
        self.path.mkdir()
        self.cases.mkdir()
        self.git("init", "-q", "-b", "main")
        self.old = self.commit("1")
        self.commit("2")

    def git(self, *words):
        who = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
        ran = subprocess.run(["git", *who, *words], cwd=self.path, capture_output=True, check=True)
        return ran.stdout.decode().strip()

    def commit(self, price):
        (self.path / "price").write_text(price)
        self.git("add", ".")
        self.git("commit", "-qm", price)
        return self.git("rev-parse", "HEAD")

    def configure(self, *, sandbox="none", names=("it",), **harness):
        own = {"command": AGENT, "write": [self.gates], **harness}
        configure(self.home, sandbox=sandbox, harnesses=dict.fromkeys(names, own))

    def case(self, name, *prompts, **keys):
        path = self.cases / f"{name}.yaml"
        path.write_text(json.dumps({"minutebook_case": 1, "prompts": prompts, **keys}))
        return path

    def leftovers(self):
        """The worktrees, branches and folders of sessions, and any change to the checkout."""
        folders = ("worktrees/*/*", "scratch/*", "agents/*", "tests/*")
        return [
            *self.git("worktree", "list").splitlines()[1:],
            *self.git("branch", "--list", "minutebook/*").splitlines(),
            *self.git("status", "--porcelain").splitlines(),
            *(it for pattern in folders for it in (self.home / "work").glob(pattern)),
        ]


@pytest.fixture
def shop(tmp_path, home, monkeypatch):
    usable("auto")
    made = Shop(tmp_path, home)
    monkeypatch.chdir(made.path)
    return made


def tries_in(ran):
    """Each case's last try, by the stem of its file."""
    rows = [it for it in ran.rows if it["type"] == "try"]
    return {it["case"].rpartition("/")[2].removesuffix(".yaml"): it for it in rows}
