import re
from pathlib import Path

from faults.bugs import BUGS
from faults.checker.rules import RULES
from faults.plan import KINDS

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/concepts/reliability.md").read_text()


def test_every_test_that_the_page_names_exists():
    named = re.findall(r"\[`(test_\w+)`\]\(\.\./\.\./(tests/[\w/]+\.py)\)", PAGE)

    assert len(named) == PAGE.count("`test_") > 0
    assert [name for name, file in named if f"def {name}(" not in (ROOT / file).read_text()] == []


def test_the_page_names_every_rule_fault_and_bug():
    assert [name for name in (*RULES, *KINDS, *BUGS) if f"`{name}`" not in PAGE] == []
