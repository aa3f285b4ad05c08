import pytest

from tests.deployment.sites import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("IMAGE", "TAG", "MODEL", "MODEL_ID", "TOKENIZER_NAME", "REVISION", "EXTRA", "MAX_TOTAL_TOKENS"):
        monkeypatch.delenv(name, raising=False)
    return Site(tmp_path.resolve())
