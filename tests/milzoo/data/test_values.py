import numpy as np
import pytest

from milzoo.data.values import float32_blocks, mean_and_variance


def test_every_float16_is_converted_as_numpy_does():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = np.tile(values[~np.isnan(values)], 9).reshape(-1, 2)[::-1]
    values.flags.writeable = False
    blocks = [block.tobytes() for block in float32_blocks(values)]
    assert len(blocks) > 1
    assert b"".join(blocks) == values.astype(np.float32).tobytes()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "shape", [(1, 5), (20, 16), (300_000, 1), (150_000, 2), (90_001, 7), (777, 1024)]
)
def test_moments_are_numpys_to_the_last_bit(shape, dtype):
    random = np.random.default_rng(0)
    features = (random.normal(1, 1, shape) * 10 ** random.uniform(-6, 3, shape)).astype(dtype)
    values = features.astype(np.float32)
    expected = np.array([values.mean(0, dtype=np.float64), values.var(0, dtype=np.float64)])
    for layout in (features, np.asfortranarray(features)):
        assert mean_and_variance(layout).tobytes() == expected.tobytes()
