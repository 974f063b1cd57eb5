"""The manual's code runs, its links lead somewhere, and it names all that is public."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import structout
import structout.hosts

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [p for p in PAGES if SAMPLE.search(p.read_text("utf-8"))], ids=lambda page: page.name)
def test_the_samples_of_a_page_run_in_order(page, monkeypatch):
    text, module = page.read_text("utf-8"), ModuleType("sample")
    monkeypatch.setitem(sys.modules, "sample", module)
    monkeypatch.chdir(ROOT)
    for sample in SAMPLE.finditer(text):
        at_its_line = "\n" * text.count("\n", 0, sample.start(1)) + sample[1]
        exec(compile(at_its_line, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("name", [*structout.__all__, *structout.hosts.__all__])
def test_every_public_name_is_in_the_reference(name):
    assert re.search(rf"`{name}\b", (ROOT / "docs" / "api.md").read_text("utf-8"))
