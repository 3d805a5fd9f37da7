import socket

import pytest
from hub.stand_in import FILE_URL
from huggingface_hub import constants

from mvfa.hub.checkpoint import read_config
from mvfa.pinning import pin


@pytest.fixture(params=[pin, lambda name: read_config(name, {})], ids=["backbone", "model"])
def load(request, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
    return request.param


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("org/absent", "no such folder, or model on the Hub"),
        ("/no/such/folder", r"no such folder\.$"),
        ("org/gated", "it is gated"),
        ("org/down", "HTTP 500"),
    ],
)
def test_each_answer_of_the_hub_is_told_apart(load, hub, name, message):
    hub.failures |= {"org/gated": 403, "org/down": 500}
    with pytest.raises(ValueError, match=message):
        load(name)


def test_offline_mode_is_named(load, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match="has not been downloaded, and HF_HUB_OFFLINE is set"):
        load("org/llm")


def test_a_hub_that_does_not_answer_is_named(load, monkeypatch):
    # A port that is bound and not listening refuses every connection.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + FILE_URL)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
        with pytest.raises(ValueError, match="the Hub cannot be reached"):
            load("org/llm")
