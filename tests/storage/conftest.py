import os

import pytest

from tests.support.engines import write_engine
from tests.support.plans import GIB
from tests.support.stores import StoreServer, cloud_environment


@pytest.fixture
def use_endpoint(tmp_path, monkeypatch):
    """Points every cloud client at one loopback URL, with dummy keys."""
    from huggingface_hub import constants

    def use(url):
        environment = cloud_environment(url, tmp_path)
        for name in set(os.environ) - set(environment):
            monkeypatch.delenv(name)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    return use


@pytest.fixture
def store(tmp_path, use_endpoint):
    """Serves `new`, which has four ranks of 1 GiB and suits TGI 3.3.4, and `team/old`, which does not suit it."""
    write_engine(tmp_path / "store/new", tp=4, plan={"weights_size": GIB})
    write_engine(tmp_path / "store/team/old", "0.16.0")
    with StoreServer(tmp_path / "store") as server:
        use_endpoint(server.url)
        yield server
