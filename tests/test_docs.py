import re
import subprocess
import sys
from pathlib import Path

import pytest

from minutebook.domain.services.commands import ServiceDefinition
from minutebook.domain.services.rules import PROPAGATION

ROOT = Path(__file__).parent.parent
WITH_EXAMPLES = ["README.md", "docs/tutorial.md", "docs/auditors/audit.md"]
GUIDES = ["sessions", "search", "runs", "debugging", "memory", "schedules", "services"]
WITH_EXAMPLES += [f"docs/developers/{name}.md" for name in (*GUIDES, "scores")]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_a_pages_examples_run_in_order(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)

    ran = subprocess.run(
        [sys.executable, "-c", "\n".join(examples)], capture_output=True, text=True
    )

    assert examples
    assert (ran.returncode, ran.stderr) == (0, "")


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for link in re.findall(r"\]\(([^):]+)\)", prose):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, link))

    assert broken == []


def test_each_field_of_a_service_has_a_published_propagation_class():
    rows = re.findall(
        r"^\| (.+?) \|.*\| At (?:the )?(.+) \|$",
        (ROOT / "docs/developers/services.md").read_text(),
        re.M,
    )
    names = {"choices": "Harness", "secret": "secret"}
    fields = {*ServiceDefinition.model_fields, "secret"} - {"idempotency_key", "trace_id"}
    published = {
        field: next(when for named, when in rows if names.get(field, f"`{field}`") in named)
        for field in fields
    }
    assert published == {field: when.removeprefix("at ") for field, when in PROPAGATION.items()}


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
