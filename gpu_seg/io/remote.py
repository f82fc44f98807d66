"""Remote zarr stores, read with timeouts. Libraries see an HTTP URL only without its secrets."""

import asyncio
import base64
import hashlib
import logging
import os
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import aiohttp
import fsspec
import yarl
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.cached import CachingFileSystem
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore

from gpu_seg.core.errors import InputError
from gpu_seg.io.urls import SplitUrl, redact_text, redact_url, split_url

TIMEOUT_VARIABLE = "GPU_SEG_REMOTE_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 10.0
TIMEOUTS_PER_REQUEST = 60  # a response that keeps trickling may take this many timeouts
RETRY_DELAYS_SECONDS = (0.2, 1.0)
MAX_CONCURRENT_REQUESTS = 32
ROOT_KEYS = ("zarr.json", ".zarray", ".zattrs", ".zgroup")

logger = logging.getLogger(__name__)
_requests = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, "gpu-seg-remote")


class RemoteDirectory:
    """The keys under a URL. Its errors are `InputError`s without credentials."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.timeout = float(os.environ.get(TIMEOUT_VARIABLE, DEFAULT_TIMEOUT_SECONDS))
        links, options = [], {}
        for link in split_url(url):
            if link.protocol in ("http", "https"):
                links.append(link.public)
                options[link.protocol] = _get_http_options(link, self.timeout)
            else:
                user_info = f"{link.user_info}@" if link.user_info else ""
                query = f"?{link.query}" if link.query else ""
                links.append(link.public.replace("://", f"://{user_info}", 1) + query)
        if len(links) == 1:
            options = next(iter(options.values()), {})
        self.file_system, root = fsspec.url_to_fs("::".join(links), **options)
        self._uncached = self.file_system
        while isinstance(self._uncached, CachingFileSystem):
            self._uncached = self._uncached.fs
        self.root = root.rstrip("/")
        self._present_keys: set[str] = set()

    def read(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """Return the bytes of `key`, or None if it is absent. Transient failures are retried."""
        for delay in (*RETRY_DELAYS_SECONDS, None):
            try:
                return self._fetch(f"{self.root}/{key}", start, end)
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError, KeyError):
                if key not in self._present_keys:
                    return None
                cause = "it was there when the run began, and is now absent"
            except Exception as error:
                status, cause = _get_status(error), self._describe_error(error)
                if status == HTTPStatus.FORBIDDEN and self._is_denial_an_absence(key):
                    return None
                if 400 <= status < 500 and status != HTTPStatus.TOO_MANY_REQUESTS:
                    break
                if delay is not None and isinstance(error, TimeoutError):
                    logger.warning("%s/%s: %s. Retrying.", redact_url(self._url), key, cause)
            time.sleep(delay or 0)
        raise InputError(f"{key} cannot be fetched: {cause}")

    def find_present(self, keys: Sequence[str]) -> list[bool]:
        """Return whether each key exists. A signed URL permits GET, and often not HEAD."""
        present = list(_requests.map(self._is_present, keys))
        self._present_keys.update(key for key, found in zip(keys, present, strict=True) if found)
        return present

    def _fetch(self, path: str, start: int | None, end: int | None) -> bytes:
        if self._uncached is not self.file_system:
            # A cache reports any failure of the server as an absent file.
            with suppress(FileNotFoundError):
                return bytes(self.file_system.cat_file(path, start, end))
        return bytes(self._uncached.cat_file(path, start, end))

    def _is_present(self, key: str) -> bool:
        return key in self._present_keys or self.read(key, 0, 1) is not None

    def _is_denial_an_absence(self, key: str) -> bool:
        """Buckets that forbid listing answer 403 for absent keys. So does an expired signature."""
        if key in self._present_keys or not self._denies_absent_keys:
            return False
        return any(self._probe(name) == HTTPStatus.OK for name in ROOT_KEYS)

    @cached_property
    def _denies_absent_keys(self) -> bool:
        return self._probe(uuid.uuid4().hex) == HTTPStatus.FORBIDDEN

    def _probe(self, key: str) -> int:
        try:
            self._uncached.cat_file(f"{self.root}/{key}")
        except Exception as error:
            return _get_status(error)
        return HTTPStatus.OK

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"timeout after {self.timeout:g} s without an answer (see {TIMEOUT_VARIABLE})"
        if isinstance(error, aiohttp.ClientResponseError):
            return redact_text(f"HTTP status {error.status}, {error.message}", self._url)
        return redact_text(str(error) or type(error).__name__, self._url)


class RemoteStore(FsspecStore):
    """A read-only zarr store whose reads go through a `RemoteDirectory`."""

    def __init__(self, directory: RemoteDirectory) -> None:
        wrapper = AsyncFileSystemWrapper(directory.file_system, asynchronous=True)
        super().__init__(wrapper, read_only=True, path=directory.root)
        self.directory = directory

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        start = end = None
        match byte_range:
            case RangeByteRequest():
                start, end = byte_range.start, byte_range.end
            case OffsetByteRequest():
                start = byte_range.offset
            case SuffixByteRequest():
                start = -byte_range.suffix
        if task := asyncio.current_task():
            # zarr raises the first error of a batch, and asyncio would log each of the others.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        request = asyncio.wrap_future(_requests.submit(self.directory.read, key, start, end))
        data = await asyncio.wait_for(request, self.directory.timeout * TIMEOUTS_PER_REQUEST)
        return None if data is None else prototype.buffer.from_bytes(data)


def compute_remote_fingerprint(url: str) -> str:
    """Hash the size and version of a store's root metadata, since a server cannot be listed."""
    digest = hashlib.sha256()
    with suppress(Exception):  # opening the store names the cause
        directory = RemoteDirectory(url)
        for name in ROOT_KEYS[:3]:
            if directory.file_system.exists(path := f"{directory.root}/{name}"):
                info = directory.file_system.info(path)
                keys = ("size", "ETag", "mtime", "LastModified", "Last-Modified")
                digest.update(repr([info.get(key) for key in keys]).encode())
    return digest.hexdigest()[:16]


def _get_status(error: Exception) -> int:
    """Return the HTTP status that `error` stands for, or 0."""
    if isinstance(error, PermissionError):
        return HTTPStatus.FORBIDDEN
    return error.status if isinstance(error, aiohttp.ClientResponseError) else 0


def _get_http_options(link: SplitUrl, timeout: float) -> dict[str, Any]:
    origin = yarl.URL(link.public).origin()

    async def add_credentials(request: aiohttp.ClientRequest, send: Any) -> aiohttp.ClientResponse:
        if request.url.origin() == origin:  # a redirect to another server gets none
            if link.user_info:
                user, _, password = link.user_info.partition(":")
                token = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode())
                request.headers["Authorization"] = f"Basic {token.decode()}"
            if link.query and not request.url.query_string:
                request.url = yarl.URL(f"{request.url}?{link.query}", encoded=True)
        response = await send(request)
        # Errors carry the request, and libraries log errors.
        request.headers.pop("Authorization", None)
        return response

    limits = aiohttp.ClientTimeout(
        total=timeout * TIMEOUTS_PER_REQUEST, sock_connect=timeout, sock_read=timeout
    )
    client = {"timeout": limits, "middlewares": (add_credentials,)}
    return {"client_kwargs": client, "retries": 0, "skip_instance_cache": True}
