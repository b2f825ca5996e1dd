import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from milzoo.data.load import cohort_from_arrays, load_slides
from milzoo.errors import InputError
from tests import formats


@pytest.mark.parametrize("tool", formats.WRITERS)
def test_every_format_gives_the_same_store(tool, load, slides, tmp_path):
    cohort = load(features=formats.WRITERS[tool](tmp_path / tool, slides))
    cells = [slide.cells for slide in slides] if tool in formats.WITH_COORDS else None
    bags = [slide.features for slide in slides]
    reference = cohort_from_arrays(bags, [0, 1] * 6, tmp_path / "reference", coords=cells)
    assert cohort.bags == tuple(slide.id for slide in slides)
    assert cohort.notes == ()
    assert cohort.store.digest == reference.store.digest
    np.testing.assert_array_equal(cohort.store.features, np.concatenate(bags))
    if cells:
        np.testing.assert_array_equal(cohort.store.coords, np.vstack(cells) * cohort.store.pitch)
    else:
        assert (cohort.store.coords, cohort.store.pitch) == (None, None)


@pytest.mark.parametrize("tool", ["trident", "trident_pt", "stamp", "slideflow", "torchmil"])
def test_the_encoder_is_read(tool, load, slides, tmp_path):
    assert load(features=formats.WRITERS[tool](tmp_path / tool, slides)).encoder == "uni"


@pytest.mark.parametrize(("tool", "labels"), [("dsmil", "set.csv"), ("eva", "manifest.csv")])
def test_a_tools_own_list_is_a_label_table(tool, labels, load, slides, tmp_path):
    root = formats.WRITERS[tool](tmp_path / tool, slides)
    assert load(features=root, labels=root / labels).labels.tolist() == [0, 0, 1, 1] * 3


@pytest.mark.parametrize(
    ("types", "stored"),
    [
        ([torch.float16], np.float16),
        ([torch.float64], np.float32),
        ([torch.bfloat16], np.float32),
        ([torch.float16, torch.float32], np.float32),
    ],
)
def test_float_types_keep_their_values(types, stored, load, slides, tmp_path):
    for number, slide in enumerate(slides):
        tensor = torch.from_numpy(slide.features).to(types[number % len(types)])
        torch.save(tensor, formats.place(tmp_path / "pt" / f"{slide.id}.pt"))
    features = load(features=tmp_path / "pt").store.features
    assert features.dtype == stored
    np.testing.assert_array_equal(features, np.concatenate([s.features for s in slides]))


@pytest.mark.parametrize(
    "text",
    ["0.5,2\n3,4", "0,1\n0.5,2\n3,4", ",0,1\n0,0.5,2\n1,3,4", "f1;f2\r\n0.5;2\r\n3;4\r\n;\r\n"],
)
def test_csv_features_with_or_without_a_header(text, tmp_path):
    formats.place(tmp_path / "csv" / "a.csv").write_text(text)
    assert load_slides(tmp_path / "csv", tmp_path).store.features.tolist() == [[0.5, 2], [3, 4]]


@pytest.mark.parametrize(
    "text", ["0;1\n0,5;2,5", "0,1\n1,2,3", "left,top,f0\n1,2,3", ",1,2\n.5,1,1"]
)
def test_csv_that_is_not_only_features_is_refused(text, tmp_path):
    formats.place(tmp_path / "csv" / "a.csv").write_text(text)
    with pytest.raises(InputError, match="cannot be read: a "):
        load_slides(tmp_path / "csv", tmp_path)


def test_loading_runs_no_code(refusal, slides, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    root = formats.eva(tmp_path / "eva", slides[2:])
    torch.save(Touches(), root / "s00.pt")
    np.save(root / "s01.npy", np.array([Touches()]))
    assert "2 slides with a file that cannot be read" in refusal(features=root)
    assert not (tmp_path / "ran").exists()


def test_hidden_files_and_link_loops_are_ignored(load, slides, tmp_path):
    root = formats.npz(tmp_path / "npz", slides)
    (root / "._s00.npz").write_bytes(b"\0\5\26\7")
    formats.npz(root / ".trash", slides)
    (root / "loop").symlink_to(root)
    cohort = load(features=root)
    assert (len(cohort.bags), cohort.notes) == (12, ())


def test_two_encoders_in_one_job_are_refused(refusal, slides, tmp_path):
    tiling = next(formats.trident(tmp_path / "job", slides).iterdir())
    shutil.copytree(tiling / "features_uni", tiling / "features_conch")
    message = refusal(features=tmp_path / "job")
    assert "12 slides with more than one feature file" in message
    assert "features_conch/s00.h5" in message


def test_slides_of_another_encoder_are_named(load, refusal, slides, tmp_path):
    formats.stamp(tmp_path / "stamp", slides[1:])
    formats.stamp(tmp_path / "stamp", slides[:1], attrs={"extractor": "conch"})
    assert "s00.h5: conch, not uni" in refusal(features=tmp_path / "stamp")
    assert load(features=tmp_path / "stamp", encoder="mine").encoder == "mine"


def test_a_killed_clam_run_is_noticed(refusal, slides, tmp_path):
    root = formats.clam(tmp_path / "clam", slides)
    short = {"features": slides[0].features[:5], "coords": slides[0].pixels()[:5]}
    formats.write_h5(root / "h5_files" / "s00.h5", **short)
    (root / "pt_files" / "s01.pt").unlink()
    message = refusal(features=root)
    assert "2 slides with an unfinished feature file" in message
    assert "s00.h5: 5 of 11 tiles" in message


def test_coordinates_from_a_patches_folder_elsewhere(load, slides, tmp_path):
    root = formats.clam(tmp_path / "clam", slides)
    bare = formats.place(tmp_path / "apart" / "pt_files")
    (root / "pt_files").rename(bare)
    assert load(features=bare).store.coords is None
    assert load(features=bare, patches=root).store.digest == load().store.digest


def test_tile_labels_are_unknown_where_a_slide_has_none(load, slides, tmp_path):
    root = formats.torchmil(tmp_path / "torchmil", slides, tile_labels=True)
    (root / "patches_512" / "patch_labels" / "s00.npy").unlink()
    expected = np.concatenate([[-1] * 11, *(slide.tile_labels for slide in slides[1:])])
    np.testing.assert_array_equal(load(features=root).store.tile_labels, expected)
    for slide in slides:
        marks = {"inst_labels": slide.tile_labels} if slide.id != "s00" else {}
        formats.write_h5(tmp_path / "h5" / f"{slide.id}.h5", features=slide.features, **marks)
    np.testing.assert_array_equal(load(features=tmp_path / "h5").store.tile_labels, expected)


def test_tools_state_the_same_tiling_in_the_same_words(load, refusal, slides, tmp_path):
    attrs = {"extractor": "mahmood-uni_v1", "tile_size_um": 129.0, "tile_size_px": 256}
    folders = [formats.stamp(tmp_path / "stamp", slides, 129.0, attrs)]
    folders += [
        formats.WRITERS[t](tmp_path / t, slides) for t in ("trident", "trident_pt", "pathforge")
    ]
    expected = {"encoder": "uni", "magnification": "20x", "tile size": "256 px"}
    for folder in folders:
        assert (
            load(features=folder).made_with == load_slides(folder, tmp_path).made_with == expected
        )
    assert load(features=formats.clam(tmp_path / "clam", slides)).made_with == {}
    formats.stamp(folders[0], slides[:1], 256.0, attrs | {"tile_size_um": 256.0})
    assert "s00.h5: 10x, not 20x" in refusal(features=folders[0])


def test_only_stamps_coordinates_are_known_not_to_be_pixels(slides, tmp_path):
    for tool, in_pixels in [("stamp_oldest", False), ("trident", True)]:
        found = load_slides(formats.WRITERS[tool](tmp_path / tool, slides), tmp_path)
        assert found.placement("s00").in_pixels == in_pixels


def test_patches_of_another_tiling_only_cost_the_coordinates(load, slides, tmp_path):
    root = formats.clam(tmp_path / "clam", slides)
    shutil.rmtree(root / "h5_files")
    formats.write_h5(root / "patches" / "s03.h5", coords=np.zeros((99, 2)))
    cohort = load(features=root / "pt_files")
    assert (len(cohort.bags), cohort.store.coords) == (12, None)
    assert "s03 (99 patches for 10 tiles)" in cohort.why_no_coords


@pytest.mark.parametrize("shape", [(10**11, 8), (10**6, 1024)])
def test_a_huge_array_is_refused_unread(load, refusal, slides, tmp_path, shape):
    root = formats.npz(tmp_path / "f", slides[2:])
    with h5py.File(root / "s00.h5", "w") as file:
        file.create_dataset("features", shape, "f4", chunks=(100, 8))
    with (root / "s01.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    assert f"s00.h5: shape {shape}" in refusal(features=root)
    assert len(load(features=root, drop=True).bags) == 10
