import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from milzoo import Bags, InputError


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=6), min_size=1, max_size=5))
def test_packing_loses_nothing_and_keeps_slides_apart(slides):
    torch.manual_seed(0)
    features = [torch.randn(len(bag), 3) for bag in slides]
    coords = [torch.randn(len(bag), 2) for bag in slides]
    bags = Bags.from_list(features, coords, 256, slides)

    assert bags.sizes == bags.counts.tolist() == [len(bag) for bag in slides]
    torch.testing.assert_close([bag.features for bag in bags], features)
    torch.testing.assert_close([bag.coords for bag in bags], coords)
    assert [(bag.slides.tolist(), bag.pitch) for bag in bags] == [(bag, 256) for bag in slides]
    owners = [(number, slide) for number, bag in enumerate(slides) for slide in bag]
    assert bags.index.tolist() == [number for number, _ in owners]
    same_slide = bags.slide_index[:, None] == bags.slide_index
    assert same_slide.tolist() == [[one == other for other in owners] for one in owners]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": []}, "no bags"),
        ({"features": [np.ones((2, 3)), np.ones((0, 3))]}, r"Bag 1 has shape \(0, 3\)"),
        ({"features": [np.ones((2, 3)), np.ones((2, 4))]}, r"Bag 1 has shape \(2, 4\)"),
        ({"features": [np.ones(3)]}, r"Bag 0 has shape \(3,\)"),
        ({"coords": [np.ones((3, 2))]}, r"coords of shape \(2, 2\)"),
        ({"coords": []}, "coords for 0"),
        ({"slides": [[0]]}, r"slides of shape \(2,\)"),
        ({"pitch": 0}, "must be positive"),
    ],
)
def test_malformed_bags_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Bags.from_list(**{"features": [np.ones((2, 3))]} | arguments)


def test_a_dense_batch_is_padded_and_masked():
    features, mask = Bags.from_list([[[1.0], [2.0]], [[3.0]]]).to_dense()
    assert features.tolist() == [[[1], [2]], [[3], [0]]]
    assert mask.tolist() == [[True, True], [True, False]]
