from fractions import Fraction
from xml.etree import ElementTree

import pytest

from minutebook.trials.junit import junit_xml
from minutebook.trials.results import Results, Try


def results_of(*outcomes, rate="1", **fields):
    fields = {"case": "a.yaml", "harness": "it", "message": "Why"} | fields
    tries = [Try(outcome=it, number=n, **fields) for n, it in enumerate(outcomes, start=1)]
    return Results(tries, Fraction(rate))


@pytest.mark.parametrize(
    ("outcomes", "rate", "passed"),
    [
        (["passed"] * 7 + ["failed"] * 18, "0.28", True),  # As floats, 0.28 * 25 is above 7.
        (["passed"] * 6 + ["failed"] * 19, "0.28", False),
        (["passed"] * 9 + ["failed"], "1", False),
        (["passed"] * 9 + ["error"], "0.1", False),
        ([], "1", False),
    ],
)
def test_a_case_passes_at_its_rate_but_never_with_an_error(outcomes, rate, passed):
    assert results_of(*outcomes, rate=rate).passed == passed


def test_junit_agrees_with_the_exit_status_and_lists_every_try():
    def report(rate):
        return ElementTree.fromstring(junit_xml(results_of("failed", "passed", rate=rate)))

    assert report("1/2").find(".//failure") is None
    assert report("1").find(".//failure").get("message") == "1 of 2 tries passed. Why"
    assert report("1/2").findtext(".//system-out") == "Try 1: failed. Why\nTry 2: passed. Why"


def test_junit_is_valid_for_every_character():
    every = "".join(map(chr, [*range(0x3000), *range(0xD7F0, 0xE010), *range(0xFFF0, 0x10010)]))
    text = f"]]><a b='\"'>&amp;{every}"
    results = results_of("failed")
    results.tries[0] = results.tries[0].changed({"case": text, "message": text, "key": text})

    case = ElementTree.fromstring(junit_xml(results)).find(".//testcase")

    assert case.get("name").startswith("]]><a b='\"'>&amp;\\x00\\x01")
    assert "é" in case.find("failure").text


def test_an_agents_spend_says_how_many_tries_it_lacks():
    results = results_of("passed", "passed", "passed", spend_usd=0.1, seconds=2)
    results.tries[0] = results.tries[0].changed({"spend_usd": 0, "spend_lacks": "no price"})

    [total] = results.by_agent()

    assert (total.spend_usd, total.tries_lacking_spend, total.seconds) == (0.2, 1, 6)
