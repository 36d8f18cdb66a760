"""Detects text that looks like a credential. It catches accidents, not deliberate evasion.

Vendors' keys are left to the secret scanner's rules. The patterns here are looser than the scanner
could afford, since a memory is short prose and its writer can reword it.
"""

import re

from minutebook.domain.secrets.detection import secrets_in

_SECRET_NAME = r"(?:pass(?:word|wd|phrase)|secret|api[ _.-]?key|access[ _.-]?key|token)"
# A secret has 8 or more characters, with a letter and a digit. "$PASS1" is not taken for one.
_SECRET = r"(?![$<{])(?=[^\s'\"]{0,200}[0-9])(?=[^\s'\"]{0,200}[a-z])[^\s'\"]{8,}"
_SHAPES = {
    "a private key": r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY",
    "a bearer token": rf"(?i:\bbearer (?=\S{{20}}){_SECRET})",
    "a password in a URL": r"://[^\s:/@]{0,100}:(?![$<{*])[^\s/@]{3,200}@",
    "a password": rf"(?i:{_SECRET_NAME}['\"]? ?(?:[:=]|is ) ?['\"]?{_SECRET})",
}
_PATTERNS = {name: re.compile(shape) for name, shape in _SHAPES.items()}


def resemblance(text: str) -> str | None:
    """Names the kind of credential that the text looks like, without quoting it, or gives None."""
    loose = next((name for name, pattern in _PATTERNS.items() if pattern.search(text)), None)
    return loose or ("an API key or token" if secrets_in(text.encode()) else None)
