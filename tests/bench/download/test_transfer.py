import errno
import os
from random import Random

import pytest

from bench.download.remote import Remote, partial
from bench.download.transfer import fetch
from tests.bench.download.service import md5

CONTENT = Random(0).randbytes(3000)
REMOTE = Remote("slide.svs", "slide", len(CONTENT), md5(CONTENT))


@pytest.fixture
def target(service, tmp_path):
    service.files["/slide"] = CONTENT
    return tmp_path / "slide.svs"


def ranges(service):
    return [asked for _, asked in service.requests]


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([], [None]),
        ([503, 500], [None] * 3),
        (["cut", 502], [None, "bytes=300-2999", "bytes=300-2999"]),
        (["cut", "no range"], [None, "bytes=300-2999"]),
        (["cut", "cut", "cut, no range"], [None, "bytes=300-2999", *["bytes=600-2999"] * 2]),
        (["corrupt"], [None, None]),
        # More breaks than there are tries, but each attempt gains something.
        (["cut"] * 9, [None, *(f"bytes={start}-2999" for start in range(300, 3000, 300))]),
    ],
)
def test_passing_faults_are_overcome(service, server, target, faults, expected):
    service.faults["/slide"] = list(faults)
    assert fetch(server, REMOTE, target) is None
    assert target.read_bytes() == CONTENT
    assert list(target.parent.iterdir()) == [target]
    assert ranges(service) == expected


@pytest.mark.parametrize(
    ("faults", "reason", "requests"),
    [
        ([404], "404 Not Found", 1),
        ([503] * 9, "503", 4),
        (["corrupt"] * 9, "checksum", 2),
        (["longer"], "more bytes", 1),
        (["cut, no range"] * 9, "connection failed", 4),
    ],
)
def test_lasting_faults_leave_no_file(service, server, target, faults, reason, requests):
    service.faults["/slide"] = list(faults)
    assert reason in fetch(server, REMOTE, target)
    assert not target.exists()
    assert len(service.requests) == requests


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        (CONTENT[:1000], ["bytes=1000-2999"]),
        (CONTENT, []),
        (b"stale", ["bytes=5-2999", None]),
        (CONTENT * 2, [None]),
    ],
    ids=["part", "whole", "stale", "too long"],
)
def test_an_earlier_run_is_taken_up(service, server, target, left, expected):
    partial(target).write_bytes(left)
    assert fetch(server, REMOTE, target) is None
    assert target.read_bytes() == CONTENT
    assert ranges(service) == expected


def test_old_bytes_are_not_trusted_without_a_checksum(server, target):
    partial(target).write_bytes(b"stale")
    assert fetch(server, Remote("slide.svs", "slide", len(CONTENT), None), target) is None
    assert target.read_bytes() == CONTENT


def test_waits_grow_and_heed_the_server(service, server, target, monkeypatch):
    waits = []
    monkeypatch.setattr("bench.download.server.WAITS", (1, 2, 20))
    monkeypatch.setattr(server.closed, "wait", waits.append)
    service.faults["/slide"] = [503, 429, 429]
    assert fetch(server, REMOTE, target) is None
    assert waits == [pytest.approx(1.25, abs=0.25), 7, pytest.approx(25, abs=5)]


def test_a_file_that_appears_meanwhile_is_kept(service, server, target):
    service.before_answer = lambda _: target.write_text("mine")
    assert "left as it is" in fetch(server, REMOTE, target)
    assert target.read_text() == "mine"


def test_a_stopped_run_stops_its_transfers(service, server, target):
    service.before_answer = lambda _: server.closed.set()
    assert "stopped" in fetch(server, REMOTE, target)
    assert not target.exists()


def test_a_full_disk_ends_the_run(server, target, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*slide\.svs"):
        fetch(server, REMOTE, target)


@pytest.mark.parametrize(
    "path",
    ["../a", "a/../../b", "/a", "a//b", "", "a\\..\\b", "C:a", "a\n", "a\0", ".download/lock"],
)
def test_a_name_cannot_lead_out_of_the_folder(path):
    with pytest.raises(ValueError, match="not safe"):
        Remote(path, "address", 1, None)
