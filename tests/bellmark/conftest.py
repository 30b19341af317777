import pytest

from bellmark import comparisons


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes most of a small comparison's time, and has its own tests."""
    monkeypatch.setattr(comparisons, "comparison_page", lambda *_: "")
    monkeypatch.setattr(comparisons, "sweep_page", lambda *_: "")
