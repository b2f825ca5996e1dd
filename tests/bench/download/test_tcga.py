import csv
import io
import shutil
from types import SimpleNamespace

import pytest

from bench.cli import main
from bench.download import folder_lock, gdc

LUAD = [f"TCGA-05-000{n}-01Z-00-DX1.{n}" for n in range(5)]
LUSC = ["TCGA-18-0001-01Z-00-DX1.a", "TCGA-18-0001-06Z-00-DX2.b"]
FROZEN, BREAST = "TCGA-05-0001-01A-01-TS1.c", "TCGA-A1-0001-01Z-00-DX1.d"


@pytest.fixture(autouse=True)
def records(service):
    """The GDC's record of each tumour slide, by id. It also has slides that are never wanted."""
    service.add_slide("TCGA-05-0001-11A-01-TS1.e.svs", "LUAD", strategy="Tissue Slide")
    service.add_slide("TCGA-05-0001-11Z-00-DX1.f.svs", "LUAD")
    service.add_slide("TCGA-05-0009-01Z-00-DX1.g.svs", "LUAD", access="controlled")
    service.add_slide("TCGA-AB-0001-03Z-00-DX1.h.svs", "LAML")
    return {
        **{slide: service.add_slide(f"{slide}.svs", "LUAD") for slide in LUAD},
        **{slide: service.add_slide(f"{slide}.svs", "LUSC") for slide in LUSC},
        FROZEN: service.add_slide(f"{FROZEN}.svs", "LUAD", strategy="Tissue Slide"),
        BREAST: service.add_slide(f"{BREAST}.svs", "BRCA"),
    }


def place(data, record):
    return data / "slides" / record["file_id"] / record["file_name"]


def address(record):
    return f"/data/{record['file_id']}"


def slides(data):
    return sorted(path.stem for path in data.rglob("*.svs"))


def labelled(table):
    return sorted(row["slide_id"] for row in csv.DictReader(table.read_text().splitlines()))


def test_slides_and_labels_arrive_once(service, records, download, data, capsys):
    assert download("tcga-nsclc") == 0
    assert "To fetch: 7 files, 21.0 kB" in capsys.readouterr().out
    for slide in LUAD + LUSC:
        assert place(data, records[slide]).read_bytes() == service.files[address(records[slide])]
    assert (data / "labels.csv").read_text().splitlines() == [
        "case_id,slide_id,label",
        *(f"{slide[:12]},{slide},LUAD" for slide in LUAD),
        *(f"{slide[:12]},{slide},LUSC" for slide in LUSC),
    ]
    assert download("tcga-nsclc") == 0
    assert len(service.fetched()) == 7


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("tcga32", [*LUAD, *LUSC, BREAST]),
        ("tcga32 --projects tcga-brca LUSC", [*LUSC, BREAST]),
        ("tcga-nsclc --kind frozen", [FROZEN]),
        ("tcga-nsclc-site --kind all", [*LUAD, *LUSC, FROZEN]),
    ],
)
def test_options_choose_the_slides(download, data, command, expected):
    assert download(*command.split()) == 0
    assert slides(data) == labelled(data / "labels.csv") == sorted(expected)


def test_a_higher_cap_adds_to_a_lower_one(service, download, data):
    for cap, total in [(1, 2), (3, 5)]:
        assert download("tcga-nsclc", "--per-project", str(cap)) == 0
        assert slides(data) == labelled(data / "labels.csv")
        assert len(slides(data)) == len(service.fetched()) == total


def test_the_folder_is_the_suites(service, tmp_path, monkeypatch):
    monkeypatch.setenv("MILZOO_DATA", str(tmp_path))
    assert main(["download", "tcga-nsclc", "--server", service.url]) == 0
    assert slides(tmp_path / "tcga-nsclc") == LUAD + LUSC


def test_labels_keep_earlier_slides_that_are_here(service, records, download, data):
    service.faults[address(records[LUAD[0]])] = [404]
    assert download("tcga-nsclc", "--projects", "LUAD") == 1
    assert download("tcga-nsclc", "--projects", "LUSC") == 0
    assert labelled(data / "labels.csv") == LUAD[1:] + LUSC


@pytest.mark.parametrize("ours_first", [False, True])
def test_a_users_labels_stay(download, data, caplog, ours_first):
    data.mkdir()
    if ours_first:
        download("tcga-nsclc", "--projects", "LUSC")
    with (data / "labels.csv").open("a") as table:
        table.write("mine,mine,mine\n")
    mine = (data / "labels.csv").read_bytes()
    for _ in range(2):
        assert download("tcga-nsclc") == 0
        assert (data / "labels.csv").read_bytes() == mine
    assert str(data / ".download" / "labels.csv") in caplog.text
    assert labelled(data / ".download" / "labels.csv") == LUAD + LUSC


@pytest.mark.parametrize(("mine", "flags"), [(b"short", []), (bytes(3000), ["--verify"])], ids=len)
def test_a_users_slide_stays(records, download, data, capsys, mine, flags):
    path = place(data, records[LUAD[0]])
    path.parent.mkdir(parents=True)
    path.write_bytes(mine)
    assert download("tcga-nsclc", *flags) == 1
    assert path.read_bytes() == mine
    assert f"{path} has" in capsys.readouterr().out
    assert slides(data) == LUAD + LUSC


def test_a_slide_in_another_layout_is_not_fetched_again(service, records, download, data):
    (data / "LUAD").mkdir(parents=True)
    (data / "LUAD" / f"{LUAD[0]}.svs").write_bytes(service.files[address(records[LUAD[0]])])
    assert download("tcga-nsclc", "--verify") == 0
    assert slides(data) == LUAD + LUSC


def test_a_failure_is_told_and_the_rest_go_on(service, records, download, data, capsys):
    service.faults[address(records[LUSC[0]])] = ["cut", *[503] * 4]
    assert download("tcga-nsclc", "--transfers", "1") == 1
    assert f"{LUSC[0]}.svs: the server answered 503" in capsys.readouterr().out
    assert slides(data) == LUAD + LUSC[1:]
    assert labelled(data / "labels.csv") == LUAD + LUSC
    assert download("tcga-nsclc") == 0
    assert "To fetch: 1 file, 2.7 kB" in capsys.readouterr().out
    assert service.requests[-1] == (address(records[LUSC[0]]), "bytes=300-2999")


@pytest.mark.parametrize(
    "wrong",
    [
        {"file_name": "../../../TCGA-18-0002-01Z-00-DX1.svs"},
        {"file_name": "TCGA-18-0002-01Z-00-DX1\\..\\..\\..\\x.svs"},
        {"file_name": "unknown.svs"},
        {"file_id": "../.."},
        {"md5sum": None},
    ],
)
def test_a_bad_record_is_refused(service, download, tmp_path, capsys, wrong):
    service.add_slide("TCGA-18-0002-01Z-00-DX1.svs", "LUSC", **wrong)
    assert download("tcga-nsclc") == 1
    assert "1 file failed" in capsys.readouterr().out
    assert slides(tmp_path) == LUAD + LUSC


def test_a_name_listed_twice_is_fetched_once(service, download, data):
    service.add_slide(f"{LUSC[0]}.svs", "LUSC", file_id="ffffffff-0000-4000-8000-000000000000")
    assert download("tcga-nsclc") == 0
    assert slides(data) == LUAD + LUSC


def test_pages_that_miss_a_slide_are_an_error(service, download, data, capsys, monkeypatch):
    search = service.search
    monkeypatch.setattr(service, "search", lambda query: search(query | {"from": 0}))
    assert download("tcga-nsclc") == 2
    assert "counts 6 slides in TCGA-LUAD, but its pages held 2" in capsys.readouterr().err
    assert not data.exists()


def test_a_listing_is_retried_and_then_given_up(service, download, capsys):
    service.faults["/files"] = [503] * 5
    assert download("tcga-nsclc") == 2
    assert "Cannot list the files" in capsys.readouterr().err
    assert download("tcga-nsclc") == 0


def test_a_dry_run_writes_nothing(service, download, data, capsys):
    assert download("tcga-nsclc", "--dry-run") == 0
    assert "21.0 kB needed" in capsys.readouterr().out
    assert not data.exists()
    assert not service.fetched()


@pytest.mark.parametrize(("free", "status"), [(20_999, 2), (21_000, 0)])
def test_the_disk_must_hold_it(download, data, monkeypatch, free, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert download("tcga-nsclc", "--yes") == status
    assert data.exists() == (status == 0)


@pytest.mark.parametrize(
    ("typed", "flags", "status", "fetches"),
    [
        ("y\n", [], 0, True),
        ("\n", [], 0, False),
        ("", [], 0, False),
        (None, [], 2, False),
        (None, ["--yes"], 0, True),
    ],
)
def test_a_large_download_needs_consent(download, data, monkeypatch, typed, flags, status, fetches):
    keyboard = io.StringIO(typed)
    keyboard.isatty = lambda: typed is not None
    monkeypatch.setattr("sys.stdin", keyboard)
    monkeypatch.setattr("bench.download.dialogue.LARGE", 20_000)
    assert download("tcga-nsclc", *flags) == status
    assert data.exists() == fetches


def test_one_download_at_a_time(download, data, capsys):
    with folder_lock(data):
        assert download("tcga-nsclc") == 2
    assert "Another download" in capsys.readouterr().err


def test_the_real_lung_cohort_is_listed_whole(service, server, real_data):
    service.records, service.page = [], 200
    for project in ("LUAD", "LUSC"):
        (manifest,) = real_data("metadata").rglob(f"gdc_manifest_{project}.txt")
        for row in csv.DictReader(manifest.read_text().splitlines(), delimiter="\t"):
            real = {"file_id": row["id"], "file_size": int(row["size"]), "md5sum": row["md5"]}
            service.add_slide(row["filename"], project, b"", **real)
    listing = gdc.list_slides(server, ["LUAD", "LUSC"], "diagnostic")
    assert not listing.refused
    for project, count in [("LUAD", 541), ("LUSC", 512)]:
        patients = [slide.patient for slide in listing.files if slide.project == project]
        assert (len(patients), len(set(patients))) == (count, 478)
