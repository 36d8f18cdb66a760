import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st

from minutebook.domain.session import description
from minutebook.domain.values import headline
from tests.domain.rules import given, prompt


def title_after(*entries):
    scenario = given().when_appending(*entries).afterwards()
    return description.title(scenario.session, scenario.contents), scenario.session.title_source


def chosen(text):
    return {"type": "title", "text": text}


def generated(text):
    return {"type": "title", "text": text, "generated": True}


def test_the_first_prompt_gives_the_title_with_its_whitespace_collapsed():
    first = prompt("  Fix\n\tthe\u2028 build ")
    assert title_after(first, prompt("Second")) == ("Fix the build", "prompt")


def test_a_title_from_a_prompt_is_cut_at_120_code_points():
    assert title_after(prompt("🎉" * 121)) == ("🎉" * 120, "prompt")


@pytest.mark.parametrize(
    "entry",
    [
        prompt(" \n"),
        prompt(injected=True),
        prompt(inherited=True),
        prompt(visibility="context"),
        prompt(role="system"),
        prompt(role="assistant"),
        prompt("", parts=[{"type": "tool_result", "call_id": "c", "text": "output"}]),
        {"type": "compaction", "text": "Summary"},
    ],
)
def test_only_a_genuine_prompt_gives_a_title(entry):
    assert title_after(entry) == ("", None)
    assert title_after(entry, prompt("Genuine")) == ("Genuine", "prompt")


def test_a_prompts_preview_stands_in_for_its_text():
    assert title_after(prompt("<command>/init</command>", preview="/init")) == ("/init", "prompt")


def test_a_generated_title_replaces_a_derived_one_and_never_a_chosen_one():
    assert title_after(prompt(), generated("Theirs")) == ("Theirs", "harness")
    assert title_after(generated("Theirs"), chosen("Mine"), generated("Again")) == ("Mine", "user")


def test_a_prompt_replaces_no_title():
    assert title_after(chosen(" Mine "), prompt()) == ("Mine", "user")


def test_clearing_the_title_goes_back_to_the_first_prompt():
    assert title_after(chosen("Mine"), prompt("First"), prompt(), chosen("")) == ("First", "prompt")
    assert title_after(chosen("Mine"), chosen(" ")) == ("", None)


def test_a_lone_surrogate_is_replaced_and_nul_is_kept():
    assert title_after(prompt("a\x00b\ud83d")) == ("a\x00b\ufffd", "prompt")


@for_all(st.text("ab🎉 \n\u3000"), st.integers(1, 12))
def test_a_headline_equals_collapsing_the_whole_text_and_cutting_it(text, length):
    assert headline(text, length) == " ".join(text.split())[:length].rstrip()
