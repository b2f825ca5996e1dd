"""CAMELYON16's files, as its open S3 bucket lists them."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from bench.download.remote import Remote, RemoteFiles
from bench.download.server import Server

URL = "https://camelyon-dataset.s3.us-west-2.amazonaws.com"
_PREFIX = "CAMELYON16/"
_CHECKSUMS = "checksums.md5"
_NEEDED = ("images/", "annotations/", "evaluation/reference.csv")
_MD5 = "[0-9a-f]{32}"


class _Object(NamedTuple):
    path: str
    size: int
    etag: str


def list_files(server: Server, everything: bool = False) -> RemoteFiles[Remote]:
    """What the suite reads, or `everything`: also the masks, the licence and so on."""
    objects = list(_objects(server))
    sums = {}
    if any(each.path == _CHECKSUMS for each in objects):
        sums = server.get(_PREFIX + _CHECKSUMS, {}, _checksums)
    listing: RemoteFiles[Remote] = RemoteFiles()
    # Small files first, so that the labels are there when the first slides are.
    for path, size, etag in sorted(objects, key=lambda each: each.path.endswith(".tif")):
        if not (everything or path.startswith(_NEEDED)):
            continue
        # An ETag is the MD5 of the object as it is now, unless that was uploaded in parts, as the
        # slides were. Then it ends in `-<parts>`, and only the organisers' list has the checksum.
        md5 = etag if re.fullmatch(_MD5, etag) else sums.get(path)
        try:
            listing.files.append(Remote(path, quote(_PREFIX + path), size, md5))
        except ValueError as error:
            listing.refused[repr(path)] = str(error)
    return listing


def _objects(server: Server) -> Iterator[_Object]:
    query: dict[str, str | int] = {"list-type": 2, "prefix": _PREFIX}
    while True:
        objects, token = server.get("", query, _page)
        # A key that ends in a slash only marks a folder.
        yield from (each for each in objects if each.path and not each.path.endswith("/"))
        if not token:
            return
        query["continuation-token"] = token


def _page(content: bytes) -> tuple[list[_Object], str | None]:
    page = ElementTree.fromstring(content)
    objects = [
        _Object(
            entry.findtext("{*}Key", "").removeprefix(_PREFIX),
            int(entry.findtext("{*}Size", "")),
            entry.findtext("{*}ETag", "").strip('"'),
        )
        for entry in page.iterfind("{*}Contents")
    ]
    token = page.findtext("{*}NextContinuationToken")
    if not token and page.findtext("{*}IsTruncated") != "false":
        raise ValueError("the page is neither the last, nor does it lead to the next.")
    return objects, token


def _checksums(content: bytes) -> dict[str, str]:
    """Read `md5sum`'s output: `<checksum> *images/normal_001.tif`."""
    lines = re.findall(rf"^({_MD5}) [ *](?:\./)?(.+?)\r?$", content.decode("utf-8-sig"), re.M)
    return {path: md5 for md5, path in lines}
