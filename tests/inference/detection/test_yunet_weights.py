"""The download, with the real client against a server on the loopback interface, and the graph rewrite."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest
from huggingface_hub import constants

from hf_fer.errors import HfFerError
from hf_fer.inference.detection.yunet_weights import FILE_NAME, REPOSITORY, make_input_size_dynamic


class FakeHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        if self.server.content is None:
            self.server.closing.wait()
            return
        self.send_response(200)
        self.send_header("ETag", f'"{hashlib.sha256(self.server.content).hexdigest()}"')
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), FakeHubHandler)
    server.requests, server.content, server.closing = [], None, threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def run_load_detector(choice=None):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path), "HF_TOKEN": "secret", "NO_PROXY": "127.0.0.1"}
        environment["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        code = "from hf_fer.inference.detection import loading, yunet_weights\n"
        code += "yunet_weights._AUTO_DOWNLOAD_TIMEOUT_SECONDS = 2\n"
        code += f"print(loading.load_detector({choice!r}).name)"
        process = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=60
        )
        return process.stdout.strip(), process.stderr

    server.run_load_detector = run_load_detector
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


def test_yunet_is_downloaded_once_and_without_the_users_token(hub, yunet_path):
    hub.content = yunet_path.read_bytes()
    assert hub.run_load_detector()[0] == "yunet"
    assert (f"/{REPOSITORY}/resolve/main/{FILE_NAME}", None) in hub.requests
    assert not any(token for _, token in hub.requests)
    hub.requests.clear()
    assert hub.run_load_detector() == ("yunet", "")
    assert hub.requests == []


def test_download_timeout_falls_back_to_bundled_and_is_not_retried(hub):
    name, notice = hub.run_load_detector()
    assert name == "bundled" and len(notice.splitlines()) == 1 and "--detector" in notice
    hub.requests.clear()
    assert hub.run_load_detector()[0] == "bundled"
    assert hub.requests == []


def test_file_with_wrong_checksum_is_rejected(hub):
    hub.content = b"something else"
    name, notice = hub.run_load_detector()
    assert name == "bundled" and "wrong checksum" in notice
    name, error = hub.run_load_detector("yunet")
    assert name == "" and "wrong checksum" in error


def test_rewrite_changes_only_shapes_and_needs_no_onnx_package(yunet_path, tmp_path, monkeypatch):
    expected = onnx.load(yunet_path)
    _, _, height, width = expected.graph.input[0].type.tensor_type.shape.dim
    height.dim_param, width.dim_param = "height", "width"
    del expected.graph.value_info[:]
    for output in expected.graph.output:
        output.type.tensor_type.ClearField("shape")
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert onnx.ModelProto.FromString(make_input_size_dynamic(yunet_path)) == expected


@pytest.mark.parametrize("content", [b"", b"not protobuf", None])
def test_file_that_is_not_yunet_is_rejected(content, color_model, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path)
    path = tmp_path / "detector.onnx"
    path.write_bytes((color_model / "model.onnx").read_bytes() if content is None else content)
    with pytest.raises(HfFerError, match="is not YuNet"):
        make_input_size_dynamic(path)
