import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from click.testing import CliRunner
from hf_fer.dataset_scripts.run import build_dataset
from huggingface_hub import constants
from PIL import Image

from hf_fer.cli import main
from hf_fer.evaluation.metrics import summarize
from hf_fer.preprocess import FaceSpec
from tests.hub.fake_hub import TOKEN, FakeHubServer


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """A Hub on loopback, for this process and its children, with no login or cache of the user's."""
    with FakeHubServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        home = tmp_path / "hf-home"
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            monkeypatch.delenv(name)
        settings = {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HOME": home, "HF_HUB_DISABLE_XET": 1}
        for name, value in (
            settings | {"HF_HUB_DISABLE_TELEMETRY": 1, "HF_UPDATE_DOWNLOAD_COUNTS": 0}
        ).items():
            monkeypatch.setenv(name, str(value))
        # This process has read the environment already.
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        download_url = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", download_url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # a shared client keeps its endpoint
        yield server
        server.shutdown()


@pytest.fixture
def publish():
    def publish(*arguments, status=0):
        result = CliRunner().invoke(main, ["publish", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return publish


@pytest.fixture
def run_python(tmp_path):
    """Run code in a new process, whose clients know only the fake Hub, and return its last line as JSON."""

    def run_python(code, *arguments):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout.splitlines()[-1])

    return run_python


@pytest.fixture
def make_dataset(tmp_path):
    def make_dataset(seed=0, **options):
        random = np.random.default_rng(seed)
        for label in ("happy", "sad"):
            (tmp_path / "images" / label).mkdir(parents=True, exist_ok=True)
            for subject_id in range(7):
                face = Image.fromarray(random.integers(0, 256, (48, 48), np.uint8))
                face.save(tmp_path / "images" / label / f"{subject_id}.png")
        build_dataset("custom", tmp_path / "images", tmp_path / "dataset", cropped=True, **options)
        return tmp_path / "dataset"

    return make_dataset


@pytest.fixture
def model(tmp_path):
    """A training run's directory, with placeholders for the weights, which publishing never opens."""
    directory = tmp_path / "run"
    (directory / "checkpoint-5").mkdir(parents=True)
    names = ["neutral", "very_<b>|bored"]
    scores = summarize([0, 0, 0, 1], [[0.9, 0.1], [0.8, 0.2], [0.4, 0.6], [0.3, 0.7]], names)
    dataset = {"name": "ferplus", "title": "FERPlus", "protocol": "Majority rule.", "terms": "Research only."}
    results = {
        "dataset": dataset,
        "results": [{"split": "test", "dataset": "ferplus", "config": "majority", **scores}],
        "notes": "## Known weaknesses\n\nIt misses *contempt*.",
    }
    (directory / "results.json").write_text(json.dumps(results))
    (directory / "config.json").write_text(
        json.dumps({"model_type": "compact_fer", "id2label": dict(enumerate(names))})
    )
    (directory / "recipe.yaml").write_text(
        f"model:\n  pretrained: {tmp_path}/my models/base\ntraining:\n  learning_rate: 1e-3\n"
    )
    FaceSpec(48).save(directory)
    weights = ["model.safetensors", "model.onnx", "modeling_compact_fer.py", "checkpoint-5/model.safetensors"]
    for name in [*weights, "report.html", "face.jpg", "predictions.csv", "training_args.bin", "my_notes.py"]:
        (directory / name).write_text(name)
    return directory
