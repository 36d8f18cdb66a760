"""Redraws docs/console.png from the bundled samples: `python -m tools.screenshot`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from infra.browser import chromium
from minutebook import Client

ROOT = Path(__file__).parents[1]


def main(home: str) -> None:
    command = [sys.executable, "-m", "minutebook", "--home", home]
    subprocess.run([*command, "import", ROOT / "examples/samples"], check=True)
    with Client(home=home) as book:
        [row] = book.sessions(harness="claude-code", kinds=["main"])
        [edit, *_] = book.search("new_string", session_id=row.id)
    serving = subprocess.Popen([*command, "serve"], stdout=subprocess.PIPE, text=True)
    with serving as server, chromium() as browser:
        try:
            link = server.stdout.readline().split()[1]
            size = {"width": 1280, "height": 800}
            page = browser.new_page(base_url=link, viewport=size, device_scale_factor=1.5)
            page.goto(link)
            page.get_by_role("button", name="Sign in").click()
            page.wait_for_url("/")
            page.goto(f"/sessions/{row.id}?v={edit.version}")
            page.screenshot(path=ROOT / "docs/console.png")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
