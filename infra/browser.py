"""The system's Chromium, headless, and able to reach nothing but loopback."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_LOOPBACK_ONLY = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
]


def installed() -> str | None:
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := installed()):
        raise RuntimeError(f"None of {', '.join(_NAMES)} is on the PATH.")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=_LOOPBACK_ONLY)
        try:
            yield browser
        finally:
            browser.close()
