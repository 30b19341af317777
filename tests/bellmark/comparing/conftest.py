import pytest

from bellmark import comparing


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes most of a small comparison's time, and has its own tests."""
    monkeypatch.setattr(comparing, "comparison_page", lambda *_: "")
    monkeypatch.setattr(comparing, "sweep_page", lambda *_: "")
