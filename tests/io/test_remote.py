import base64
import logging
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpu_seg import InputError
from gpu_seg.cli import app
from gpu_seg.io import remote
from gpu_seg.io.missing_chunks import check_stored_chunks
from gpu_seg.io.sources import Source
from gpu_seg.io.urls import redact_text, redact_url
from tests.helpers.fields import IMAGE, assert_pixels_equal, read_fields, read_pixels
from tests.helpers.files import write_ome_zarr

SECRET = "dummy%2Fsecret"
QUERY = f"expires=1&signature={SECRET}"
AUTHORIZATION = "Basic " + base64.b64encode(b"me:dummy/secret").decode()


class Handler(SimpleHTTPRequestHandler):
    """Serves a directory. `server.get_status(handler)` may return an error status instead."""

    def do_GET(self):
        if status := self.server.get_status(self):
            self.send_error(status)
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_DELAYS_SECONDS", (0, 0))
    write_ome_zarr(tmp_path / "a.zarr", IMAGE[:2], chunks=(1, 70, 45))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.address = f"127.0.0.1:{server.server_port}/a.zarr"
        server.get_status = lambda handler: None
        server.handle_error = lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fail_chunks(status, handler):
    return status if "/c/1/" in handler.path else None


def test_store_is_read_and_absent_store_is_named(server):
    assert_pixels_equal(*read_fields(f"http://{server.address}"), IMAGE[:2])
    with pytest.raises(InputError, match="no zarr array or group"):
        read_fields(f"http://{server.address}.missing")


@pytest.mark.parametrize("prefix", ["", "simplecache::"])
def test_password_and_signed_query_reach_the_server_unchanged(server, prefix):
    def check_credentials(handler):
        is_signed = handler.path.partition("?")[2] == QUERY
        return None if is_signed and handler.headers["Authorization"] == AUTHORIZATION else 403

    server.get_status = check_credentials
    (field,) = read_fields(f"{prefix}http://me:{SECRET}@{server.address}?{QUERY}")
    assert_pixels_equal(check_stored_chunks(field, [0, 1]), IMAGE[:2])
    assert "secret" not in repr(field)
    with pytest.raises(InputError, match="403"):
        read_fields(f"{prefix}http://{server.address}")


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.parametrize(
    "template",
    [
        "http://me:{secret}@{address}",
        "http://{address}?key={secret}",
        "simplecache::http://me:{secret}@{address}",
    ],
)
def test_failure_shows_no_secret_in_the_error_or_any_log(server, caplog, template, status):
    caplog.set_level(logging.DEBUG)
    server.get_status = partial(fail_chunks, status)
    fields = read_fields(template.format(secret=SECRET, address=server.address))
    with pytest.raises(InputError, match=f"HTTP status {status}") as raised:
        read_pixels(*fields)
    logs = "".join(record.getMessage() for record in caplog.records)
    assert "dummy" not in logs + "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("status", [None, 500])
def test_run_writes_no_secret_to_any_file_or_stream(server, tmp_path, status):
    server.get_status = lambda h: fail_chunks(status, h) if QUERY in h.path else 403
    url = f"http://me:{SECRET}@{server.address}?{QUERY}"
    done = CliRunner().invoke(
        app, ["run", url, "-o", str(tmp_path / "out")], catch_exceptions=False
    )
    assert done.exit_code == bool(status)
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert {"report.html", "summary.csv"} <= {path.name for path in files}
    assert b"dummy" not in done.output.encode() + b"".join(map(Path.read_bytes, files))


def test_404_chunks_are_counted(server):
    server.get_status = partial(fail_chunks, 404)
    (field,) = read_fields(f"http://{server.address}")
    assert check_stored_chunks(field, [0]).missing_chunks == 2


def test_chunk_that_disappears_after_the_count_is_an_error(server):
    field = check_stored_chunks(*read_fields(f"http://{server.address}"), [0, 1])
    server.get_status = partial(fail_chunks, 404)
    with pytest.raises(InputError, match="now absent"):
        read_pixels(field)


def test_server_that_answers_403_for_absent_keys_opens_until_access_expires(server, tmp_path):
    (tmp_path / "a.zarr/0/c/1/0/0").unlink()
    server.get_status = lambda h: None if Path(h.translate_path(h.path)).is_file() else 403
    (field,) = read_fields(f"http://{server.address}")
    assert check_stored_chunks(field, [0, 1]).missing_chunks == 1
    server.get_status = lambda handler: 403
    with pytest.raises(InputError, match="403"):
        read_pixels(field)


def test_transient_failure_is_retried(server):
    (field,) = read_fields(f"http://{server.address}")
    statuses = [503]
    server.get_status = lambda handler: statuses and statuses.pop()
    assert_pixels_equal(field, IMAGE[:2])


def test_stalled_request_times_out(server, monkeypatch, caplog):
    monkeypatch.setenv(remote.TIMEOUT_VARIABLE, "0.5")
    (field,) = read_fields(f"http://{server.address}")
    released = threading.Event()
    server.get_status = lambda handler: released.wait(30) and 500
    with pytest.raises(InputError, match=r"timeout after 0\.5 s"):
        field.get_channel(0)[0:9, 0:9]
    released.set()
    assert "Retrying" in caplog.text


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:secret@example.org/a.zarr/?key=secret#secret", "https://example.org/a.zarr"),
        ("https://me:se/cr?et@example.org/a.zarr", "https://example.org/a.zarr"),
        ("s3://key:sec@ret@bucket/v@2/a.zarr", "s3://bucket/v@2/a.zarr"),
        ("simplecache::http://me:secret@[::1]:80/a.zarr", "simplecache::http://[::1]:80/a.zarr"),
        (
            "zip://a.zarr::https://example.org/a.zarr?secret",
            "zip://a.zarr::https://example.org/a.zarr",
        ),
    ],
)
def test_credentials_are_removed_from_urls_and_text(url, expected):
    assert (redact_url(url), Source(url, "").stem) == (expected, "a")
    assert redact_text(f"'{url}' failed", url) == f"'{expected}' failed"
