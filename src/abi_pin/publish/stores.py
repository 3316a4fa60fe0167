"""Where a static channel or index lies: in a folder, or in an S3 bucket.

Every write names the state that it replaces, so that of two publishers neither can undo the other's.
"""

from __future__ import annotations

import hashlib
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from abi_pin.core import home
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.indexes import extras
from abi_pin.indexes.addresses import local_path, printable

_ATTEMPTS = 60
_TYPES = {"html": "text/html; charset=utf-8", "json": "application/json"}


class Stored(NamedTuple):
    content: bytes
    state: str


class Store:
    address: str
    serves_folders = True
    """Whether whatever serves it answers for `a/` with `a/index.html`."""

    def read(self, key: str) -> Stored | None:
        raise NotImplementedError

    def write(self, key: str, content: bytes, state: str | None) -> bool:
        """Replace the file whole if it is still in `state`, where None means absent."""
        raise NotImplementedError

    def delete(self, key: str) -> None:
        raise NotImplementedError

    def has(self, key: str) -> bool:
        return self.sha256(key) is not None

    def sha256(self, key: str) -> str | None:
        return hashlib.sha256(stored.content).hexdigest() if (stored := self.read(key)) else None

    def content(self, key: str) -> bytes | None:
        return stored.content if (stored := self.read(key)) else None

    @contextmanager
    def fetched(self, key: str) -> Iterator[Path]:
        """The file, on this machine and under its own name."""
        with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
            path = Path(scratch, os.path.basename(key))
            path.write_bytes(self.content(key) or b"")
            yield path

    def update(self, key: str, change: Callable[[bytes | None], bytes]) -> None:
        """`change` is called again whenever another publisher was quicker, and may read other files."""
        for attempt in range(_ATTEMPTS):
            old = self.read(key)
            new = change(old.content if old else None)
            if (old and old.content == new) or self.write(key, new, old.state if old else None):
                return
            time.sleep(random.uniform(0, 0.02 * (attempt + 1)))
        raise ExternalError(
            f"{self.address}/{key} keeps changing: publish again when the others have finished"
        )

    def derive(self, key: str, source: str, convert: Callable[[bytes], bytes]) -> None:
        """Keep `key` in step with `source`, which another publisher may change at any moment."""
        while True:
            seen = self.content(source)
            self.update(key, lambda _: convert(self.content(source) or b""))
            if self.content(source) == seen:
                return


class Folder(Store):
    def __init__(self, path: str) -> None:
        self._root = Path(path).expanduser().absolute()
        self.address = str(self._root)
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"{path} is not a folder")

    def read(self, key: str) -> Stored | None:
        try:
            content = (self._root / key).read_bytes()
        except FileNotFoundError:
            return None
        return Stored(content, hashlib.sha256(content).hexdigest())

    def has(self, key: str) -> bool:
        return (self._root / key).is_file()

    def write(self, key: str, content: bytes, state: str | None) -> bool:
        (self._root / key).parent.mkdir(parents=True, exist_ok=True)
        with home.locked(str(self._root / ".abi-pin.lock")):
            if unchanged := self.sha256(key) == state:
                home.write_atomically(self._root / key, content)
        return unchanged

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)


class Bucket(Store):
    """Credentials, the region and the endpoint come from where the AWS tools take them.

    https://docs.aws.amazon.com/AmazonS3/latest/userguide/conditional-writes.html
    """

    serves_folders = False

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if not parts.netloc or "@" in parts.netloc:
            raise InputError(f"{printable(url)} is not of the form s3://BUCKET/PATH")
        extras.require("publishing to S3", "s3", "boto3")
        import boto3

        self.address = url.rstrip("/")
        self._bucket, self._prefix = parts.netloc, f"{parts.path.strip('/')}/".lstrip("/")
        with self._asking():
            self._client = boto3.client("s3")

    def read(self, key: str) -> Stored | None:
        with self._asking("NoSuchKey"):
            answer = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
            return Stored(answer["Body"].read(), answer["ETag"])
        return None

    def sha256(self, key: str) -> str | None:
        with self._asking("404"):
            stated = self._client.head_object(Bucket=self._bucket, Key=self._prefix + key)["Metadata"]
            return stated.get("sha256") or super().sha256(key)
        return None

    def write(self, key: str, content: bytes, state: str | None) -> bool:
        kind = content_type(self._prefix + key)
        is_index = bool(kind) or "repodata" in key
        with self._asking("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
            self._client.put_object(
                Bucket=self._bucket,
                Key=self._prefix + key,
                Body=content,
                ContentType=kind or "application/octet-stream",
                Metadata={"sha256": hashlib.sha256(content).hexdigest()},
                **({"CacheControl": "no-cache"} if is_index else {}),
                **({"IfMatch": state} if state else {"IfNoneMatch": "*"}),
            )
            return True
        return False

    def delete(self, key: str) -> None:
        if self.sha256(key):
            with self._asking():
                self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    @contextmanager
    def _asking(self, *expected: str) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError) as error:
            if (
                getattr(error, "response", None) is None
                or error.response["Error"].get("Code") not in expected
            ):
                raise ExternalError(f"{self.address}: {' '.join(str(error).split())}") from error


def content_type(key: str) -> str | None:
    """Of a page."""
    return _TYPES.get("html" if key.endswith("/") else key.rpartition(".")[2])


def open_store(place: str) -> Store:
    if place.startswith("s3://"):
        return Bucket(place)
    if not place or (path := local_path(place)) is None:
        raise InputError(
            f"cannot write to {printable(place)!r}: name a folder, s3://BUCKET/PATH, or a server, "
            "such as quetz+https://HOST/CHANNEL"
        )
    if place.lower() in ("pypi", "testpypi") and not os.path.isdir(place):
        raise InputError(
            f"abi-pin does not upload to {place}: twine does. For a folder of that name, write ./{place}",
            f"twine upload --repository {place.lower()} dist/*",
        )
    return Folder(os.path.expanduser(place) if place.startswith("~") else path)
