import pytest


@pytest.fixture(autouse=True)
def _default_executor(monkeypatch):
    """These tests choose for themselves."""
    monkeypatch.delenv("DY2STATIC_EXECUTOR", raising=False)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A cache that does not exist yet."""
    monkeypatch.setenv("DY2STATIC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
