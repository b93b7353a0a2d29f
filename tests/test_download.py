"""Downloads from a local HTTP server: caching, retries, checksums and error messages."""

import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pipeline.common.errors import UserError
from pipeline.data import download
from pipeline.data.download import DOWNLOADS, fetch_file

CONTENT = b"0 a line\n" * 1000
COMPLETE_RESPONSE = (200, {}, CONTENT)
TRUNCATED_RESPONSE = (200, {"Content-Length": len(CONTENT)}, CONTENT[:100])


class FaultInjectingHandler(BaseHTTPRequestHandler):
    """Sends the queued `server.faults`, each (status, headers, body), and then the file."""

    def do_GET(self):
        self.server.request_count += 1
        status, headers, body = (
            self.server.faults.pop(0) if self.server.faults else COMPLETE_RESPONSE
        )
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as server:
        server.faults = []
        server.request_count = 0
        server.backoff_seconds = []
        monkeypatch.setattr(download._download_file.retry, "sleep", server.backoff_seconds.append)
        checksums = [
            f"sha256:{hashlib.sha256(content).hexdigest()}" for content in (CONTENT, b"repack")
        ]
        url = f"http://127.0.0.1:{server.server_port}/file"
        monkeypatch.setitem(DOWNLOADS, "file", {"url": url, "checksums": checksums})
        monkeypatch.setenv("LOSSBENCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_download_is_cached(server, tmp_path):
    assert fetch_file("file", tmp_path / "no mirror").read_bytes() == CONTENT
    assert fetch_file("file", None).read_bytes() == CONTENT
    assert server.request_count == 1


def test_transient_failures_are_retried_with_exponential_backoff(server):
    server.faults = [
        (503, {}, b""),
        TRUNCATED_RESPONSE,
        (429, {"Retry-After": 30}, b""),
        (202, {}, b""),
    ]
    assert fetch_file("file", None).read_bytes() == CONTENT
    assert server.backoff_seconds == [1, 2, 30, 8]


@pytest.mark.parametrize(
    ("fault", "cause", "request_count"),
    [
        (TRUNCATED_RESPONSE, "cut short", 5),
        ((202, {}, b""), "answered 202", 5),
        ((404, {}, b""), "answered 404", 1),
        ((200, {"Content-Type": "text/html"}, b"<p>Blocked"), "perhaps from a proxy", 1),
        ((200, {}, CONTENT.replace(b"0", b"1")), "wrong checksum", 1),
    ],
)
def test_failed_download_reports_cause_and_is_not_cached(
    server, tmp_path, fault, cause, request_count
):
    server.faults = [fault] * 9
    with pytest.raises(UserError, match=f"file from http.*{cause}"):
        fetch_file("file", None)
    assert (server.request_count, list((tmp_path / "cache").iterdir())) == (request_count, [])


def test_proxy_failure_is_reported(server, monkeypatch):
    proxy = f"http://127.0.0.1:{server.server_port}"  # it answers CONNECT with 501
    DOWNLOADS["file"]["url"] = proxy.replace("http", "https") + "/file"
    for name, value in (("https_proxy", proxy), ("no_proxy", ""), ("NO_PROXY", "")):
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match="the proxy refused"):
        fetch_file("file", None)


def test_mirror_takes_precedence_and_is_verified(server, tmp_path):
    (tmp_path / "file").write_bytes(b"repack")
    assert fetch_file("file", tmp_path) == tmp_path / "file"
    (tmp_path / "file").write_bytes(b"other")
    with pytest.raises(UserError, match="wrong checksum"):
        fetch_file("file", tmp_path)
    assert server.request_count == 0


def test_connection_failure_suggests_mirror_and_demo(server):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        DOWNLOADS["file"]["url"] = url = (
            f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}/file"
        )
        with pytest.raises(UserError, match=f"file from {url}.*LOSSBENCH_MIRROR.*make demo"):
            fetch_file("file", None)
