import shutil
from collections import Counter

import h5py
import numpy as np
import pytest

from bench.protocol.splits import make_splits
from bench.protocol.suite import members
from milzoo.cohorts.panda import read_groups, read_labels
from milzoo.errors import InputError
from tests.cohorts import run
from tests.slides import STROMA, glass, paint, write_slide

SIDE = 448
GRADES = {"negative": 0, "3+3": 1, "3+4": 2, "4+3": 3, "4+4": 4, "4+5": 5, "5+5": 5}
SCORES = {f"r{number:02}": score for number, score in enumerate([*GRADES] * 3)}


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """Kaggle's layout. A biopsy is a column of four tiles: stroma, two patterns, and unmarked."""
    folder = tmp_path_factory.mktemp("panda")
    rows = ["image_id,data_provider,isup_grade,gleason_score"]
    for number, (name, score) in enumerate((SCORES | {"k00": "0+0", "k01": "3+3"}).items()):
        plan = paint(glass(2 * SIDE, 4 * SIDE), (SIDE, 0, 2 * SIDE, 4 * SIDE), STROMA)
        plan[:, -1] -= number
        mask = paint(np.zeros_like(plan), (SIDE, 0, 2 * SIDE, 3 * SIDE), (1, 0, 0))
        for row, pattern in enumerate(map(int, score.split("+")) if score[0] in "345" else [], 1):
            box = (SIDE, row * SIDE, 2 * SIDE, (row + 1) * SIDE)
            paint(plan, box, (60 + 20 * pattern, 40, 150))
            paint(mask, box, (pattern, 0, 0))
        paint(mask, (SIDE, 0, SIDE + 32, 32), (5, 0, 0))  # too little to be sure of
        write_slide(folder / f"train_images/{name}.tiff", plan, 0.486)
        if name != "r02":
            write_slide(folder / f"train_label_masks/{name}_mask.tiff", mask, None)
        centre = "radboud" if name in SCORES else "karolinska"
        rows.append(f"{name},{centre},{GRADES.get(score, 0)},{score}")
    rows.append("3790f55cad63053e956fb73027179707,karolinska,0,0+0")
    (folder / "train.csv").write_text("\n".join(rows))
    return folder


def test_each_pattern_is_a_task_on_one_store(download, suite_on, workspace):
    cohorts = [suite_on(name, download).cohort(workspace) for name in members("panda")]
    for pattern, cohort in zip("345", cohorts, strict=True):
        assert cohort.bags == tuple(SCORES)
        assert (cohort.task.classes, cohort.task.negative_class) == (("other", f"G{pattern}"), 0)
        assert cohort.labels.tolist() == [pattern in score for score in SCORES.values()]
        labels = cohort.store.tile_labels.reshape(-1, 4).tolist()
        assert labels == [
            [-(pattern == "5"), score[0] == pattern, score[-1] == pattern, -1]
            if name != "r02"
            else [-1] * 4
            for name, score in SCORES.items()
        ]
    assert len({cohort.store.folder for cohort in cohorts}) == 1


def test_from_slides_to_leaderboards(download, tmp_path, suite_on, no_report):
    result = run(tmp_path, ["flow-mil:blocks=2"], suite_on("panda-g4", download))
    assert 0 <= result.leaderboard.instance_auc_mean[0] <= 1

    result = run(tmp_path, ["mean"], suite_on("panda-isup", download).updated({"split.folds": 2}))
    cohort = result.board.info.cohort
    assert (cohort.slides, cohort.sites, list(cohort.classes)) == (23, 2, list("012345"))
    assert result.board.info.metric == "kappa"
    assert -1 <= result.leaderboard.kappa_mean[0] <= 1


def test_near_duplicates_stay_in_one_part(download, tmp_path, suite_on, workspace):
    table = tmp_path / "groups.csv"
    table.write_text("image_id,group_id\nr00,0\nr01,0\nr05,1\nr06,1\nr01,2\nr06,2\nr09,3\nr10,3\n")
    suite = suite_on("panda-g3", download, groups=table).updated({"split.repeats": 20})
    for split in make_splits(suite.cohort(workspace), suite.file.settings):
        assert 4 <= len(split.test) <= 8
        for bags in split.parts.values():
            assert np.isin([0, 1, 5, 6], bags).sum() in (0, 4)
            assert np.isin([9, 10], bags).sum() in (0, 2)
    with pytest.raises(InputError, match="names none of the slides"):
        read_groups(table, ["k00"])


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("a,radboud,7", "row 2: '7' is not a Gleason score"),
        ("a,radbout,3+4", "row 2: 'radbout' is not radboud"),
        (",radboud,3+4", "row 2, names no slide"),
    ],
)
def test_a_wrong_row_is_refused(tmp_path, row, words):
    (tmp_path / "t.csv").write_text(f"image_id,data_provider,gleason_score\n{row}\n")
    with pytest.raises(InputError, match=words):
        read_labels(tmp_path / "t.csv", 3)


def test_retyped_tables_lose_no_slide_and_part_no_group(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("image_id;data_provider;isup_grade;gleason_score\na;Radboud;0.0;Negative")
    assert read_labels(path, 3) == [{"slide_id": "a", "label": "other"}]
    assert read_labels(path, None) == [{"slide_id": "a", "label": "0", "site": "radboud"}]
    path.write_text("image_id,group_id\na,1\nb,1.0")
    assert read_groups(path, ["a", "b", "c"]) == {"a": "a", "b": "a", "c": "c"}
    with pytest.raises(InputError, match="'b' is not 'B'"):
        read_groups(path, ["a", "B"])


def test_tiles_on_other_axes_get_no_labels(download, tmp_path, suite_on, workspace):
    suite_on("panda-g3", download).cohort(workspace)
    features = shutil.copytree(download / "features", tmp_path / "swapped")
    for path in features.glob("*.h5"):
        with h5py.File(path, "r+") as file:
            file["coords"][:] = file["coords"][()][:, ::-1]
    cohort = suite_on("panda-g3", download, features=features).cohort(workspace)
    assert cohort.store.tile_labels is None
    assert "masks are not used" in cohort.notes[-1]


def test_the_real_tables(real_data):
    folder = next(real_data("metadata").rglob("panda"))
    rows = read_labels(folder / "train.csv", None)
    assert Counter(row["site"] for row in rows) == {"radboud": 5160, "karolinska": 5456}
    assert len(read_labels(folder / "train.csv", 4)) == 5160
    groups = read_groups(folder / "near_duplicates.csv", [row["slide_id"] for row in rows])
    assert sum(size for size in Counter(groups.values()).values() if size > 1) == 2121
