"""The pages' examples and links. `mkdocs build --strict` checks the anchors."""

import re
from pathlib import Path

import pytest

ROOT_DIRECTORY = Path(__file__).parent.parent
PAGES = [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/**/*.md"))]
EXAMPLES = [
    pytest.param(example, id=f"{page.name}-{index}")
    for page in PAGES
    for index, example in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    )
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_python_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(example, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
