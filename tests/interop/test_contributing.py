"""Follows the example in CONTRIBUTING.md word for word, in a copy of the checkout."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.interop
ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "CONTRIBUTING.md").read_text()


def test_four_edited_files_and_one_generation_make_an_rpc_with_a_new_event(tmp_path):
    for name in ("minutebook", "proto", "tools", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("buf.yaml", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    event, field, row, rpc, handler = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    [trial] = re.findall(r"python -c '(.*?)'\n```", PAGE, re.DOTALL)

    def add(name, text, after=None):
        source = (file := tmp_path / "minutebook" / name).read_text()
        file.write_text(source.replace(after, after + text, 1) if after else f"{source}\n{text}")

    def run(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)

    add("domain/session/events.py", event)
    add("domain/session/state.py", field, after="    archived: bool = False\n")
    add("domain/session/state.py", row, after="    e.SessionUpdated: _updated,\n")
    add("api/sessions.py", f"from minutebook.domain.session.commands import SessionCommand\n{rpc}")
    imports = "from minutebook.domain.events import Change\n"
    imports += "from minutebook.domain.session.events import SessionPinned\n"
    add("dispatch/handlers/sessions.py", imports + handler)
    run("-m", "tools.generate")

    assert run("-c", trial) == "2\n['session.created', 'session.pinned']\n"
    assert "rpc PinSession(" in (tmp_path / "proto/minutebook/v1/sessions.proto").read_text()
    assert "/pin" in (tmp_path / "docs/reference/http.md").read_text()
