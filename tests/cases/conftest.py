from functools import partial
from itertools import count

import pytest

from minutebook.cases.check import check
from minutebook.cases.files import case_text, parse_case
from minutebook.cases.from_session import case_from_session
from minutebook.cases.observed import observe
from tests.projections.entries import call, result

_ids = count()


def used(tool, answer="ok", **arguments):
    """A call and its result."""
    call_id = f"call-{next(_ids)}"
    return [call(call_id, name=tool, arguments=arguments), result(call_id, text=answer)]


@pytest.fixture
def made(book):
    """Makes a case of a session, and reads it back from its file's text."""

    def made(session_id, version=None, **how):
        making = partial(case_from_session, session_id=session_id, version=version, **how)
        return parse_case(case_text(book.submit(making).result().case).encode(), "a.yaml")

    return made


@pytest.fixture
def divergence(book):
    def divergence(case, session_id, **how):
        run = book.submit(partial(observe, session_id=session_id, case=case, **how)).result()
        return str(check(case, run) or "")

    return divergence
