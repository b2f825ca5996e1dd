import torch

from milzoo.embedders import create_embedder


def test_the_training_moments_leave_the_features_as_they_are():
    embedder, x = create_embedder("unscaled", 3, [], 0.0), torch.tensor([[1.0, -2.0, 60.0]])
    embedder.fit_scale(torch.full((3,), 5.0), torch.full((3,), 0.01))
    assert torch.equal(embedder(x), x)
