import os
from pathlib import Path
from threading import Thread

import pytest
from hub.stand_in import FILE_URL, Hub
from huggingface_hub import HfApi, constants
from transformers.utils.hub import hf_api


@pytest.fixture
def hub(backbone, monkeypatch, tmp_path):
    """The stand-in, with the tiny LLM as `org/llm`. This process and its children push there and nowhere else."""
    with Hub() as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.files["org/llm"] = {file.name: file.read_bytes() for file in Path(backbone()).iterdir()}
        for name in [name for name in os.environ if name.startswith("HF_") and name != "HF_DATASETS_CACHE"]:
            monkeypatch.delenv(name)
        variables = {
            "HF_ENDPOINT": server.url,
            "HF_HOME": tmp_path / "home",
            "HF_TOKEN": "none",
            "no_proxy": "127.0.0.1",
        }
        for name, value in (variables | {"HF_HUB_DISABLE_XET": 1, "HF_HUB_DISABLE_TELEMETRY": 1}).items():
            monkeypatch.setenv(name, str(value))
        # huggingface_hub has read its environment already, and both it and transformers keep a client.
        for name, value in {"ENDPOINT": server.url, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_XET": True}.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + FILE_URL)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        assert HfApi().endpoint == hf_api().endpoint == server.url
        yield server
        server.shutdown()
