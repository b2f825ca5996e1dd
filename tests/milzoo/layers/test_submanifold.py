import pytest

from milzoo.layers.sparse_map import SparseMap
from milzoo.layers.submanifold import SubmanifoldConv
from tests.milzoo.poolers.examples import (
    PITCH,
    WIDTH,
    assert_same_with_gradients,
    make_bags,
    nudged,
)
from tests.milzoo.poolers.plain import masked_dense_conv


@pytest.mark.parametrize("path", ["by_window", "by_pair"])
@pytest.mark.parametrize("kernel", [1, 3, 5])
@pytest.mark.parametrize("sizes", [(100,), (12, 1, 60), (1,)])
def test_both_paths_equal_a_masked_dense_convolution(sizes, kernel, path):
    bags = make_bags(*sizes)
    x, cells = bags.features.requires_grad_(), (bags.coords / PITCH).long()
    conv = nudged(SubmanifoldConv(WIDTH, 5, kernel))
    at = bags.index, cells[:, 1], cells[:, 0]
    images = x.new_zeros(len(bags), 10, 10, WIDTH).index_put(at, x).permute(0, 3, 1, 2)
    dense = masked_dense_conv(conv, images, images[:, :1] != 0).permute(0, 2, 3, 1)
    sparse = getattr(conv, path)(x, SparseMap(bags, cells, kernel))
    assert_same_with_gradients({"out": sparse}, {"out": dense[at]}, [x, *conv.parameters()])
