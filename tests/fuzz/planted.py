"""Parsers with known faults, to show that the fuzzer finds each kind."""

import os
import re

from minutebook import MinutebookError
from minutebook.domain import errors
from tests.fuzz.command import main
from tests.fuzz.harness import Parser
from tests.fuzz.mutations import spoil_bytes

SEED = b"a valid input"


def planted(on_bad_input):
    return lambda _: Parser([SEED], spoil_bytes, lambda data: data == SEED or on_bad_input())


def throw(error):
    raise error


TARGETS = {
    "refuses": planted(lambda: throw(errors.CursorMalformed())),
    "raises": planted(lambda: {}["missing"]),
    "is-vague": planted(lambda: throw(MinutebookError())),
    "loops": planted(lambda: re.fullmatch("(a+)+b", "a" * 99)),
    "allocates": planted(lambda: bytes(2**30)),
    "exits": planted(lambda: os._exit(3)),
    "refuses-all": lambda _: Parser([SEED], spoil_bytes, lambda _: throw(errors.CursorMalformed())),
}

if __name__ == "__main__":
    raise SystemExit(main(TARGETS))
