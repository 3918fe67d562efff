import pytest

from trapfold.optim import plug_and_play


@pytest.fixture
def short_schedule(monkeypatch):
    """Run 6 plug-and-play iterations, for tests of interfaces that need no full quality."""
    monkeypatch.setattr(plug_and_play, "ITERATION_COUNT", 6)
