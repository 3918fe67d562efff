"""Input discovery in directories."""

import pytest
from matplotlib.figure import Figure

from trapfold.io.paths import NON_INPUT_MARKER, find_input_files


@pytest.fixture
def root(tmp_path):
    for name in ("root/a.png", "root/z/b.PNG", "root/.hidden/c.png", "outside/d.png", "e.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path / "root"


def find_names(root, excluded_paths=()):
    return [name.as_posix() for _, name in find_input_files([root], [".png"], excluded_paths)]


def test_linked_directory_is_followed_once(root):
    for name in ("link1", "link2"):
        (root / name).symlink_to(root.parent / "outside")
    assert find_names(root) == ["a.png", "link1/d.png", "z/b.PNG"]


@pytest.mark.parametrize("target", [".", "..", "z"])
def test_link_to_a_visited_directory_or_an_ancestor_adds_nothing(root, target):
    (root / "link").symlink_to(root / target)
    assert find_names(root) == ["a.png", "z/b.PNG"]


def test_excluded_directory_is_not_entered_through_a_link(root):
    (root / "link").symlink_to(root.parent / "outside")
    assert find_names(root, [root.parent / "outside", root / "a.png"]) == ["z/b.PNG"]


def test_marked_chart_is_skipped(root):
    Figure((1, 1)).savefig(root / "chart.png", metadata={"Comment": NON_INPUT_MARKER})
    assert find_names(root) == ["a.png", "z/b.PNG"]


def test_broken_link_is_listed_so_that_reading_reports_it(root):
    (root / "broken.png").symlink_to("absent.png")
    assert "broken.png" in find_names(root)
