"""Fetches a file from the mirror, the user's cache or the network, and verifies its checksum."""

import os
import sys
import tomllib
from pathlib import Path

import pooch
import requests
import tenacity
from tqdm import tqdm

from pipeline.common.errors import UserError

DOWNLOADS = tomllib.loads(Path(__file__).with_name("downloads.toml").read_text())
TIMEOUT_SECONDS = (4, 30)  # to connect, and between bytes
MAX_ATTEMPTS = 5
INITIAL_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 60.0


class _DownloadError(Exception):
    """A failed attempt. `retry_after` is the Retry-After header, which counts only in seconds."""

    def __init__(self, cause: str, *, is_retryable: bool, retry_after: str = "") -> None:
        super().__init__(cause)
        self.is_retryable = is_retryable
        self.retry_after_seconds = int(retry_after) if retry_after.isdigit() else 0


def get_cache_directory() -> Path:
    """Return $LOSSBENCH_CACHE, or by default the platform's cache directory for lossbench."""
    return Path(os.environ.get("LOSSBENCH_CACHE") or pooch.os_cache("lossbench"))


def fetch_file(name: str, mirror: Path | None) -> Path:
    """Return the path of a verified local copy of a file, downloading it if necessary.

    Args:
        name: A key of downloads.toml.
        mirror: A directory that is searched first. Its copy may match any listed checksum, whereas
            a download must match the first.
    """
    url = DOWNLOADS[name]["url"]
    checksums = DOWNLOADS[name]["checksums"]
    if mirror and (mirror / name).is_file():
        mirror_path = mirror / name
        for checksum in reversed(checksums):
            algorithm, expected = checksum.split(":")
            if pooch.file_hash(str(mirror_path), algorithm) == expected:
                return mirror_path
        raise UserError(f"{mirror_path} has the wrong checksum; replace it with {url} or remove it")
    try:
        return Path(
            pooch.retrieve(
                url, checksums[0], name, get_cache_directory(), downloader=_download_file
            )
        )
    except ValueError as error:
        raise UserError(f"{name} from {url} has the wrong checksum, and was discarded") from error
    except _DownloadError as error:
        raise UserError(
            f"cannot download {name} from {url}: {error}. Set LOSSBENCH_MIRROR "
            "to a directory that holds it, or run `make demo`, which needs no download"
        ) from error


def _compute_backoff_seconds(state: tenacity.RetryCallState) -> float:
    """Return the exponential backoff, or the server's Retry-After if that is longer."""
    backoff_seconds: float = INITIAL_BACKOFF_SECONDS * 2 ** (state.attempt_number - 1)
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, _DownloadError):
        backoff_seconds = max(backoff_seconds, error.retry_after_seconds)
    return float(min(backoff_seconds, MAX_BACKOFF_SECONDS))


@tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: getattr(error, "is_retryable", False)),
    stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
    wait=_compute_backoff_seconds,
    reraise=True,
)
def _download_file(url: str, output_path: str, _: object = None) -> None:
    """Stream `url` to `output_path`. The signature is that of a pooch downloader."""
    try:
        with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
            _validate_response(response)
            total_bytes = int(response.headers.get("Content-Length", 0))
            progress_bar = tqdm(
                total=total_bytes, unit="B", unit_scale=True, disable=not sys.stderr.isatty()
            )
            with progress_bar, Path(output_path).open("wb") as file:
                for block in response.iter_content(1 << 16):
                    progress_bar.update(file.write(block))
    except requests.RequestException as error:
        raise _translate_request_error(error) from error
    if Path(output_path).stat().st_size == 0:
        raise _DownloadError("the server sent an empty file", is_retryable=True)


def _validate_response(response: requests.Response) -> None:
    status = response.status_code
    if status != 200:
        is_retryable = status in (202, 408, 429) or status >= 500
        cause = f"the server answered {status} {response.reason}, not the file"
        retry_after = response.headers.get("Retry-After", "")
        raise _DownloadError(cause, is_retryable=is_retryable, retry_after=retry_after)
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise _DownloadError(
            "a web page came instead of the file, perhaps from a proxy", is_retryable=False
        )


def _translate_request_error(error: requests.RequestException) -> _DownloadError:
    exceptions = requests.exceptions
    if isinstance(error, exceptions.ProxyError):
        return _DownloadError(
            "the proxy refused the request, or cannot be reached", is_retryable=False
        )
    if isinstance(error, exceptions.SSLError):
        return _DownloadError(
            "the secure connection failed; is the certificate trusted?", is_retryable=False
        )
    # requests wraps a failure to connect in urllib3's error with a `reason`.
    if isinstance(error, exceptions.ConnectionError) and hasattr(error.args[0], "reason"):
        return _DownloadError("no connection to the server", is_retryable=False)
    if isinstance(
        error, exceptions.ConnectionError | exceptions.ChunkedEncodingError | exceptions.Timeout
    ):
        return _DownloadError("the transfer was cut short", is_retryable=True)
    return _DownloadError(type(error).__name__, is_retryable=False)
