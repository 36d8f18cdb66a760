"""Finds credentials in bytes. It catches accidents, and not deliberate evasion."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from math import log2
from typing import Any, NamedTuple

from minutebook.domain.secrets import rules
from minutebook.domain.secrets.escapes import unescaped

LONGEST_BYTES = 64 * 1024
"""No secret takes more room than this, even with its escapes."""
SHORTEST_BYTES = 6

_AUTOMATON_BYTES = 16 * 1024 * 1024
_REST_OF_TOKEN = re.compile(rb"[A-Za-z0-9]*")
_KEY_BYTES, _KEY_LINE_BYTES, _KEY_IDENTITY_BYTES = 16 * 1024, 40, 120
_KEY_END = re.compile(rb"-END |BEGIN [A-Z]|Private-")
_KEY_RUN = re.compile(rb"[A-Za-z0-9/][A-Za-z0-9+/]*={0,2}")
_FIRST_GAP_BYTES, _GAP_BYTES = 200, 40
_OPENSSH_HEADER = b"b3BlbnNzaC1rZXktdjE"
_PLACEHOLDER = re.compile(
    rb"(?i)^[$%<{*/.~@#]\{|^\$[A-Z_]|^[%<{*/.~]|\.\.\.|\*\*\*|xxxx|redacted|example|placeholder"
    rb"|changeme|your[_-]|^(?:my|the)?(?:pass(?:word|wd)?|pwd|secret|token)$"
)
_VARIABLE = re.compile(rb"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|[a-z]*(?:_[a-z]+[0-9]?)+")
_WORDS = re.compile(rb"_*[A-Za-z]+[0-9]{0,3}(?:[._-]+[A-Za-z]+[0-9]{0,3})+")
_NOT_A_CREDENTIAL = re.compile(
    rb"(?i)(?:page|next|continuation|sync|cursor|cancel\w*|blob|summarization)[_-]?$"
)
"""The words before "token" or "key" in a page token's name, or in Cursor's keys for each chat."""
_RANDOM_BITS = 3.2


class Secret(NamedTuple):
    kind: str
    identity: bytes
    """What its fingerprint is made of. It is the same in every copy."""
    texts: tuple[bytes, ...]
    """What must be masked. A private key has one for each line, as tools number or prefix lines."""


class _Compiled(NamedTuple):
    rules: list[rules.Rule]
    together: Any


def may_hold_secret(data: bytes) -> bool:
    """A quick test. If it is false, `secrets_in` finds nothing in any part of `data`."""
    return bool(_compiled().together.Match(unescaped(data)))


def secrets_in(data: bytes, own: range | None = None) -> list[Secret]:
    """Each secret once. With `own`, only those that start at these indexes of `data`."""
    plain, (every, together) = unescaped(data), _compiled()
    if not (matching := sorted(together.Match(plain) or ())):
        return []
    first, last = (len(unescaped(data[:it])) for it in (own.start, own.stop)) if own else (0, 0)
    found: dict[bytes, Secret] = {}
    taken = bytearray(len(plain))
    for rule in (every[number] for number in matching):
        for secret, start, end in _matches(rule, plain):
            if taken.find(1, start, end) < 0:
                taken[start:end] = b"\1" * (end - start)
                # Cutting an escape in two can move an edge, so neighbours share a few bytes.
                if not own or first - SHORTEST_BYTES <= start < last + SHORTEST_BYTES:
                    found.setdefault(secret.identity, secret)
    return list(found.values())


def compile_for_bytes(pattern: str) -> Any:
    """Compiles a pattern that matches bytes, whatever their encoding."""
    import re2

    return re2.compile(pattern.encode(), _options())


@cache
def _compiled() -> _Compiled:
    import re2

    every, together = list(rules.rules()), re2.Set.SearchSet(_options())
    for rule in every:
        together.Add(rule.pattern.encode())
    together.Compile()
    return _Compiled(every, together)


def _options() -> Any:
    import re2

    options = re2.Options()
    options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, _AUTOMATON_BYTES
    options.log_errors = False
    return options


def _matches(rule: rules.Rule, plain: bytes) -> Iterator[tuple[Secret, int, int]]:
    pattern, at = compile_for_bytes(rule.pattern), 0
    while match := pattern.search(plain, at):
        spans = (match.span(group) for group in range(pattern.groups, 1, -1))
        start, at = next((it for it in spans if it[1] - it[0] > SHORTEST_BYTES), match.span(1))
        if rule.kind == rules.PRIVATE_KEY:
            secret = _private_key(plain[at : at + _KEY_BYTES])
            at += sum(map(len, secret.texts)) if secret else 0
        else:
            # Some patterns match only the beginning of a token, or a delimiter too.
            if plain[at - 1 : at].isalnum() and (rest := _REST_OF_TOKEN.match(plain, at)):
                at = rest.end()
            before = plain[max(match.start() - 16, 0) : match.start()]
            text = _judged(rule.kind, plain[start:at], before, plain[at : at + 1])
            secret = Secret(rule.kind, text, (text,)) if text else None
        if secret and SHORTEST_BYTES <= len(secret.identity) <= _KEY_BYTES:
            yield secret, start, at


def _judged(kind: str, text: bytes, before: bytes, after: bytes) -> bytes | None:
    """The secret in a match, or None if the match is code, prose or a placeholder."""
    if kind == rules.URL_PASSWORD:
        user, _, password = text.partition(b":")
        if password == user or _PLACEHOLDER.search(password):
            return None
        # A password that is a plain word must not be purged from everywhere that the word occurs.
        return password if _is_mixed(password) and len(password) >= SHORTEST_BYTES else text
    if kind not in rules.GUESSES:
        text = text.strip(b' \t\n"').lstrip(b"=:")
        return None if text.startswith(b"AC") and kind.startswith("twilio") else text  # An account.
    text = text.rstrip(b".:")
    names = _VARIABLE if kind == rules.PASSWORD else _WORDS  # A password may be made of words.
    is_code = after in (b"(", b"[") or b"://" in text or names.fullmatch(text)
    if is_code or not (text.isascii() and _is_mixed(text)) or _PLACEHOLDER.search(text):
        return None
    if kind == rules.PASSWORD:
        return text
    return text if _entropy(text) >= _RANDOM_BITS and not _NOT_A_CREDENTIAL.search(before) else None


def _private_key(after_header: bytes) -> Secret | None:
    """Collects a key's lines, whatever stands between them: line numbers, quotes or diff marks.

    A leading plus sign is left out of each line, since it may be a diff's.
    """
    end = _KEY_END.search(after_header)
    lines: list[bytes] = []
    last, reached = b"", 0
    for run in _KEY_RUN.finditer(after_header, 0, end.start() if end else len(after_header)):
        if run.start() - reached > (_GAP_BYTES if lines else _FIRST_GAP_BYTES):
            break
        if len(run[0]) >= _KEY_LINE_BYTES:
            lines.append(run[0])
            last, reached = b"", run.end()
        elif end and len(run[0]) >= SHORTEST_BYTES and not (last or run[0].isdigit()):
            last = run[0]
    if not lines:
        return None
    identity = b"".join(lines).replace(b"+", b"")[:_KEY_IDENTITY_BYTES]
    if lines[1:] and lines[0].startswith(_OPENSSH_HEADER):  # Other keys have the same first line.
        del lines[0]
    return Secret(rules.PRIVATE_KEY, identity, (*lines, *filter(None, [last])))


def _is_mixed(text: bytes) -> bool:
    return bool(re.search(rb"[0-9]", text) and re.search(rb"[A-Za-z]", text))


def _entropy(text: bytes) -> float:
    return -sum(count / len(text) * log2(count / len(text)) for count in Counter(text).values())
