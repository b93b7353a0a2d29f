"""Downloads of encoders, from a mock hub on a loopback port."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest

from pipeline.common.errors import UserError
from pipeline.features.encoder import revisions
from pipeline.features.encoder.config import EncoderConfig
from pipeline.features.encoder.download import fetch_snapshot

FIRST_COMMIT, SECOND_COMMIT = "a" * 40, "b" * 40
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        server = self.server
        server.request_count += 1
        commit = next((c for c in (FIRST_COMMIT, SECOND_COMMIT) if c in path), server.main_commit)
        name = path.partition("/resolve/")[2].partition("/")[2]
        if "/test/model" not in path or name in server.failing_names:
            return self.send_error(404)
        if "/tree/" in path:
            entry = {"type": "file", "size": 40, "oid": commit}
            content = json.dumps([entry | {"path": name} for name in server.file_names])
        elif path.startswith("/api/"):
            files = [{"rfilename": name} for name in server.file_names]
            content = json.dumps({"id": "test/model", "sha": commit, "siblings": files})
        else:
            content = hashlib.sha1(f"{commit}{name}".encode()).hexdigest()
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha1(content.encode()).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content.encode())
        return None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def set_endpoint(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    constants = huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("LOSSBENCH_CACHE", str(tmp_path / "lossbench"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.main_commit = FIRST_COMMIT
        server.failing_names = []
        server.request_count = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        set_endpoint(monkeypatch, server.server_port)
        yield server
        server.shutdown()


def download_encoder(name="test/model"):
    """Return the encoder's directory as a new process would, without the in-memory cache."""
    fetch_snapshot.cache_clear()
    return revisions.get_encoder_directory(revisions.pin_encoder(EncoderConfig(name=name)))


def test_interrupted_download_is_resumed(server):
    server.file_names = ["config.json", "modules.json", *SHARDS]
    server.failing_names = SHARDS[1:]
    with pytest.raises(UserError):
        download_encoder()
    server.failing_names = []
    assert {path.name for path in download_encoder().iterdir()} == set(server.file_names)


def test_one_weight_format_is_downloaded_per_module(server):
    expected = ["config.json", "modules.json", "model.safetensors", "2_Dense/pytorch_model.bin"]
    server.file_names = [*expected, "pytorch_model.bin", "onnx/config.json", "custom.py"]
    directory = download_encoder()
    assert {str(path.relative_to(directory)) for path in directory.rglob("*.*")} == set(expected)


def test_model_without_modules_stays_at_first_downloaded_commit(server):
    server.file_names = ["config.json", "model.safetensors"]
    assert download_encoder().name == FIRST_COMMIT
    server.main_commit = SECOND_COMMIT
    server.request_count = 0
    assert download_encoder().name == FIRST_COMMIT
    assert server.request_count == 0
    huggingface_hub.snapshot_download("test/model")  # as another program would
    assert download_encoder().name == FIRST_COMMIT


def test_invalid_name_and_unreachable_hub_raise_user_errors(server, monkeypatch):
    with pytest.raises(UserError, match=r"^encoder nobody/nothing: no such"):
        download_encoder("nobody/nothing")
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        set_endpoint(monkeypatch, closed_port.getsockname()[1])
        with pytest.raises(UserError, match=r"^encoder nobody/nothing: .*cannot be reached"):
            download_encoder("nobody/nothing")


def test_pinning_default_encoder_sends_no_request(server):
    encoder = revisions.pin_encoder(EncoderConfig())
    assert encoder.revision == revisions.PINNED_REVISIONS[EncoderConfig().name]
    assert server.request_count == 0
