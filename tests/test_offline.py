"""With the detector at hand, nothing opens a connection, and `predict` loads no training library."""

import json
import os
import socket
import subprocess
import sys

import pytest

from hf_fer import SAMPLE_PHOTO, SAMPLE_VIDEO

# Python's audit events report every socket call before it runs, from any library.
WATCHED = """
import json, sys
attempts = []
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(f"{event} {arguments}")
        raise OSError("this test allows no connection")
sys.addaudithook(watch)
from hf_fer.cli import main
statuses = []
for call in json.loads(sys.argv[1]):
    try:
        main(call)
    except SystemExit as stop:
        statuses.append(stop.code or 0)
print(json.dumps({"attempts": attempts, "statuses": statuses, "modules": sorted(sys.modules)}))
"""


def watch(directory, *calls):
    """Run commands without any offline switch. Native code that obeys proxies would reach our listener."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        environment = {k: v for k, v in os.environ.items() if not k.upper().startswith(("HF_", "NO_PROXY"))}
        environment |= dict.fromkeys(("HF_ENDPOINT", "http_proxy", "https_proxy", "HTTPS_PROXY"), address)
        environment["HF_HOME"] = str(directory / "home")
        call = [sys.executable, "-c", WATCHED, json.dumps(calls, default=str)]
        done = subprocess.run(
            call, cwd=directory, env=environment, capture_output=True, text=True, check=True
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    report = json.loads(done.stdout.splitlines()[-1])
    assert report["statuses"] == [0] * len(calls), done.stderr
    return report


@pytest.mark.parametrize("detector", ["bundled", "yunet"])
def test_predict_stays_offline_and_torch_free(tmp_path, request, detector):
    if detector == "yunet":
        (detector,) = request.getfixturevalue("reference_data_directory").glob("data/detector/*.onnx")
    everything = ["--end", "0.3", "--output", "a.parquet", "--annotate", "out", "--summary", "out"]
    report = watch(
        tmp_path,
        ["predict", SAMPLE_PHOTO, SAMPLE_VIDEO, "--detector", detector, *everything],
        ["predict", SAMPLE_PHOTO, "--cropped"],
    )
    assert report["attempts"] == []
    assert not {"cv2", "onnx", "torch", "transformers", "datasets", "gradio", "matplotlib"} & set(
        report["modules"]
    )


def test_the_watch_sees_the_one_download_that_predict_may_make(tmp_path):
    assert watch(tmp_path, ["predict", SAMPLE_PHOTO])["attempts"]


def test_help_imports_nothing_heavy(tmp_path):
    assert not {"numpy", "PIL", "huggingface_hub"} & set(watch(tmp_path, ["--help"])["modules"])


def test_the_other_commands_stay_offline(tmp_path):
    pytest.importorskip("transformers")
    from PIL import Image

    for label in ("happiness", "neutral"):
        (tmp_path / "images" / label).mkdir(parents=True)
        for number in range(8):
            face = Image.open(SAMPLE_PHOTO).crop((124, 18, 324, 218)).rotate(number + len(label) / 3)
            face.save(tmp_path / "images" / label / f"{number}.jpg")
    one_step = ["--max_steps", "1", "--per_device_train_batch_size", "2"]
    report = watch(
        tmp_path,
        ["dataset", "custom", "--source", "images", "--output", "data", "--detector", "bundled"],
        ["train", "--recipe", "own-pictures", "--dataset", "data", "--output", "model", *one_step],
        ["export", "--model", "model", "--dataset", "data", "--float"],
        ["evaluate", "--model", "model", "--dataset", "data", "--output", "report"],
        ["explain", SAMPLE_PHOTO, "--output", "maps", "--detector", "bundled"],
    )
    assert report["attempts"] == []
