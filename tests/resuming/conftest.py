import pytest

from tests.importers import records as r
from tests.importers.desk import Desk

THINKING = {"type": "thinking", "thinking": "Look first.", "signature": "c2lnbmVk"}
SHOP = [
    r.user("u1", None, "Fix the cart."),
    r.assistant("a1", "u1", THINKING, response="msg_1"),
    r.assistant("a2", "a1", r.tool_use("ls", command="ls"), response="msg_1"),
    r.assistant("a3", "a2", r.tool_use("rm", command="rm cart.pyc"), response="msg_1"),
    r.tool_result("r1", "a2", "ls", "cart.py", toolUseResult={"stdout": "cart.py"}),
    r.tool_result("r2", "a3", "rm", "removed"),
    r.assistant("a4", "r2", "Fixed."),
    r.user("u2", "a4", "Now ship it."),
    r.assistant("a5", "u2", "Shipped."),
]
FIXED = ["Fix the cart.", "Bash(ls)", "Bash(rm)", "ls: cart.py", "rm: removed", "Fixed."]


class Shop:
    """An imported session of Claude Code's."""

    def __init__(self, desk):
        self.desk, self.book, self.id = desk, desk.book, desk.load(*SHOP).session_id
        self.version = {it.id: it.version for it in self.book.transcript(self.id)}

    def resume(self, at=None, harness=None):
        """`at` is a message's id."""
        return self.book.resume_session(self.id, at_version=self.version.get(at), harness=harness)


@pytest.fixture
def desk(book, tmp_path):
    return Desk(book, tmp_path / "files")


@pytest.fixture
def shop(desk):
    return Shop(desk)
