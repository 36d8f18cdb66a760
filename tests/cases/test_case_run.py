"""What the pytest fixture gives a test. The interop tests run it under pytest itself."""

import inspect

import pytest

from minutebook.testing import CaseFailed, CaseRun
from tests.projections.entries import assistant, session_with, user
from tests.runner.rig import usable

RESULTS = """
tool_results:
  - {tool: price, arguments: {item: tea}, result: 3}
  - {tool: price, arguments: {item: jam}, result: 4}
  - {tool: price, arguments: {item: tea}, result: 5}
"""


@pytest.fixture
def case_run(book, tmp_path):
    def case_run(rest=""):
        (tmp_path / "a.yaml").write_text(f"minutebook_case: 1\nprompts: [Go]\n{rest}")
        return CaseRun(tmp_path / "a.yaml", book)

    return case_run


def price(item: str, currency: str = "EUR") -> str:
    """Gives a price."""
    raise AssertionError("The real tool ran.")


def test_results_are_served_by_their_arguments_and_then_in_order(case_run):
    served = case_run(RESULTS).recorded(price)
    assert [served(it) for it in ("jam", "tea", "tea", "tea", "jam")] == list("43554")
    assert (inspect.signature(served), served.__doc__) == (inspect.signature(price), price.__doc__)

    run = case_run(RESULTS)
    answers = [run.tool_result("price", {"item": "Tea!"}) for _ in range(4)]
    assert [it.failed or it.result for it in answers] == ["3", "4", "5", True]


async def test_an_async_tool_stays_async(case_run):
    async def cost(item): ...

    assert await case_run(RESULTS).recorded(cost, name="price")(item="jam") == "4"


def test_the_one_session_is_checked_and_any_other_number_fails(case_run, book):
    with pytest.raises(CaseFailed, match="recorded no session"):
        case_run().check()
    session_with(book, user("Go"), assistant("Gone"), key="mine:1")
    case_run().check()

    session_with(book, user("Go"))
    with pytest.raises(CaseFailed, match="has 2 sessions"):
        case_run().check()
    case_run().check("mine:1")


def test_commands_run_only_in_the_tests_workspace_and_a_sandbox(case_run, book, tmp_path):
    usable("auto")
    session_with(book, user("Go"), assistant("Gone"))
    run = case_run(f"expect: {{commands: ['touch {tmp_path}/escaped; cat made.txt']}}")
    with pytest.raises(CaseFailed, match="was not run"):
        run.check()

    run.workspace = tmp_path / "shop"
    run.workspace.mkdir()
    with pytest.raises(CaseFailed, match=r"exited with 1.*No such file"):
        run.check()
    (run.workspace / "made.txt").touch()
    run.check()
    assert not (tmp_path / "escaped").exists()
