import json

import pytest

from minutebook.domain import errors
from minutebook.domain.events import Claim
from minutebook.domain.memory import events as m
from minutebook.domain.memory import reflection
from minutebook.domain.runs.choices import Choices
from tests.domain.streams import after, begun

CANDIDATE = {"key": "db", "value": "Run:\n```\npsql\n```", "evidence": [12]}
ANSWER = json.dumps({"candidates": [CANDIDATE | {"confidence": "high"}]})
TRY = {"choices": Choices(harness="echo"), "proposer": "ada"}


@pytest.mark.parametrize(
    "answer",
    [ANSWER, f"Here it is:\n```json\n{ANSWER}\n```\nDone.", f"```\r\n{ANSWER}\r\n```"],
)
def test_an_answer_is_read_bare_or_fenced(answer):
    read = reflection.read_answer(reflection.Candidates, answer)
    assert read.candidates == [reflection.Candidate(**CANDIDATE)]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("I found nothing.", "not one JSON object"),
        (ANSWER[:-5], "not one JSON object"),
        ("{}", "candidates"),
        (json.dumps({"candidates": [CANDIDATE | {"evidence": []}]}), "evidence"),
    ],
)
def test_a_malformed_answer_is_refused_with_the_cause(answer, cause):
    with pytest.raises(errors.InvalidArgument, match=cause):
        reflection.read_answer(reflection.Candidates, answer)


def test_an_attempt_holds_its_subject_only_while_it_runs():
    failed = after(
        begun(m.AttemptQueued(session_id="first", project="shop", **TRY)),
        m.AttemptEnded(outcome="failed"),
    )
    assert (failed.state, reflection.claims_for(failed)) == ("failed", set())
    retried = after(failed, m.AttemptRetried(session_id="second", **TRY))
    assert (retried.state, retried.tries) == ("running", 2)
    assert reflection.claims_for(retried) == {
        Claim(reflection.ATTEMPTING, "second"),
        Claim(reflection.SUBJECTS, "ada/shop"),
    }
    with pytest.raises(errors.AttemptConflict, match="is running, but it must be failed"):
        reflection.check_state(retried, "failed")
