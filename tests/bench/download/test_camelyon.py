import pytest

from tests.bench.download.service import md5

SLIDES = ["images/normal_001.tif", "images/test_001.tif", "images/tumor_001.tif"]
NEEDED = ["annotations/tumor_001.xml", "evaluation/reference.csv", *SLIDES]
OTHERS = ["README.md", "evaluation/a + b.py", "masks/tumor_001_mask.tif"]


@pytest.fixture(autouse=True)
def bucket(service):
    for path in NEEDED + OTHERS:
        service.add_object(f"CAMELYON16/{path}", path.encode(), multipart=path.endswith(".tif"))
    sums = "".join(f"{md5(path.encode())} *{path}\r\n" for path in SLIDES)
    # An ETag is the better witness: the organisers' list may be older than the file.
    sums += f"{md5(b'older')} *evaluation/reference.csv\r\n"
    service.add_object("CAMELYON16/checksums.md5", sums.encode())
    service.add_object("CAMELYON16/images/", b"")
    service.add_object("CAMELYON17/images/patient_000_node_0.tif", b"another challenge")


def files(data):
    found = (path.relative_to(data).as_posix() for path in data.rglob("*") if path.is_file())
    return sorted(path for path in found if not path.startswith(".download/"))


def test_only_what_the_suite_reads_arrives(download, data):
    assert download("camelyon16") == 0
    assert files(data) == NEEDED
    assert [(data / path).read_text() for path in NEEDED] == NEEDED


def test_everything(download, data, capsys):
    assert download("camelyon16", "--everything") == 0
    assert files(data) == sorted([*NEEDED, *OTHERS, "checksums.md5"])
    assert "checked by size alone: 1 file" in capsys.readouterr().out


@pytest.mark.parametrize("path", [SLIDES[0], "evaluation/reference.csv"])
def test_damage_is_caught_by_the_list_or_by_the_etag(service, download, data, capsys, path):
    service.faults[f"/CAMELYON16/{path}"] = ["corrupt"] * 2
    assert download("camelyon16") == 1
    assert "checksum was wrong" in capsys.readouterr().out
    assert files(data) == [other for other in NEEDED if other != path]


def test_a_key_cannot_lead_out_of_the_folder(service, download, tmp_path, capsys):
    service.add_object("CAMELYON16/images/../../outside.tif", b"x")
    assert download("camelyon16") == 1
    assert "not safe" in capsys.readouterr().out
    assert not list(tmp_path.rglob("outside.tif"))


@pytest.mark.parametrize("page", [b"Sign in", b"<html>Sign in</html>"])
def test_an_answer_that_is_no_listing(service, download, capsys, page):
    service.files["/"] = page
    assert download("camelyon16") == 2
    assert "did not answer with a list of files" in capsys.readouterr().err
