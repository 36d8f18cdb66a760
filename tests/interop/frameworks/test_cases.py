"""A LangGraph agent's run becomes a case, which the manual's test checks under a real pytest."""

import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.importers.desk import ROOT

pytestmark = pytest.mark.interop

MANUAL = ROOT / "docs/developers/regression-tests.md"
SCRIPT = {"Where is 4411?": ["find_order"], "Refund it": ["find_order", "refund"]}
EDITS = "expect:\n  text: ['After 4 messages: Lost, Refunded']\n  max_tokens: 321\n"


def pytest_in(project):
    """Returns pytest's exit status, and each test's failure from its JUnit file."""
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(project),
        "PYTHONPATH": str(ROOT),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-p", "minutebook", "--junitxml", "junit.xml"]
    ran = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    [suite] = ElementTree.parse(project / "junit.xml").getroot()
    failures = {
        test.get("name"): "".join(it.get("message") for it in test.findall("failure"))
        for test in suite.iter("testcase")
    }
    assert (suite.get("tests"), suite.get("errors")) == ("2", "0"), ran.stdout
    assert int(suite.get("failures")) == sum(map(bool, failures.values()))
    return ran.returncode, failures


def test_a_langgraph_run_passes_as_a_case_elsewhere_until_its_model_changes(
    book, cli, tmp_path, monkeypatch, shared_server
):
    from langgraph.prebuilt import ToolNode

    from minutebook.client.langgraph import MinutebookSaver
    from tests.interop.frameworks import scripted_agent

    monkeypatch.chdir(tmp_path)
    (tmp_path / "orders.txt").write_text("Lost")
    (tmp_path / "script.json").write_text(json.dumps(SCRIPT))
    graph = scripted_agent.build_graph(ToolNode(scripted_agent.TOOLS), MinutebookSaver(book))
    for prompt in SCRIPT:
        graph.invoke({"messages": prompt}, {"configurable": {"thread_id": "ada"}})
    row = book.get_session(key="langgraph:ada")
    second = [it.version for it in book.transcript(row.id) if it.is_prompt][1]

    project = tmp_path / "elsewhere"
    monkeypatch.setenv("MINUTEBOOK_SERVER", shared_server.grpc)
    monkeypatch.setenv("MINUTEBOOK_TOKEN", book.settings.token)
    cli("cases", "add", "langgraph:ada", "--output", project / "cases/whole.yaml")
    cli("cases", "add", f"{row.id}@{second}", "--output", edited := project / "cases/refund.yaml")
    edited.write_text(edited.read_text().replace("\nexpect:\n", f"\n{EDITS}"))
    example = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[0]
    (project / "test_agent.py").write_text(example)
    shutil.copy(scripted_agent.__file__, project / "my_agent.py")
    shutil.copy("script.json", project)

    assert pytest_in(project) == (0, {"test_the_agent[refund]": "", "test_the_agent[whole]": ""})

    (project / "script.json").write_text(json.dumps(SCRIPT | {"Refund it": ["refund"]}))
    status, failures = pytest_in(project)

    assert status == 1
    assert failures["test_the_agent[refund]"].rpartition(".cases.")[2] in MANUAL.read_text()
    assert "Tool call 1 was refund" in failures["test_the_agent[refund]"]
    assert "Tool call 2 was refund" in failures["test_the_agent[whole]"]
    assert not (project / "refunded.txt").exists()
    assert not (project / ".minutebook").exists()
