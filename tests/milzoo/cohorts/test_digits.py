import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits

from milzoo.cohorts import digits
from milzoo.data.workspace import Workspace


@pytest.mark.parametrize("task", ["witness", "context"])
def test_bags_follow_their_task_and_parts_share_no_image(tmp_path, task):
    options = digits.Options(task=task, train=40, val=20, test=20)
    cohort = digits.load(options, tmp_path, Workspace(tmp_path))
    store, (split,) = cohort.store, cohort.splits
    digit_of = {
        image.astype(np.float32).tobytes(): d
        for image, d in zip(*load_digits(return_X_y=True), strict=True)
    }
    images = np.array([row.tobytes() for row in store.features], dtype=object).reshape(80, 36)
    nines = np.vectorize(digit_of.get, otypes=[int])(images.astype(object)) == 9
    assert (nines.ravel() == store.tile_labels).all()
    parts = [set(images[bags].ravel()) for bags in (split.train, split.val, split.test)]
    assert sum(map(len, parts)) == len(set.union(*parts))
    if task == "witness":
        assert (nines.any(1) == cohort.labels).all()
    else:
        for places, label in zip(
            store.coords.reshape(80, 36, 2)[nines].reshape(80, 4, 2), cohort.labels, strict=True
        ):
            assert set(pdist(places, "chebyshev") <= store.pitch) == {bool(label)}
