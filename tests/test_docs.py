import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", ["boosting", "trees"])
def test_examples_run_and_print(name, capsys):
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "estimators" / f"{name}.md").read_text("utf-8"), re.DOTALL
    ):
        exec(code, {})
        assert capsys.readouterr().out
