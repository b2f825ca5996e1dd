"""k-means within each bag, with no randomness."""

import torch
from torch import Tensor

from milzoo import segment
from milzoo.bags import Bags, at_least_float32
from milzoo.layers.precision import without_autocast


def kmeans(x: Tensor, bags: Bags, k: int, iterations: int) -> Tensor:
    """(tiles,): each tile's cluster. Those of bag i are numbered from i * k, and some may be empty.

    Lloyd's algorithm starts from k equal groups, in the order of the sums of the tiles' features.
    """
    x, first = at_least_float32(x.detach()), bags.index * k
    cluster = first + segment.rank(x.sum(1), bags) * k // segment.spread(bags.counts, bags)
    with without_autocast(x):
        for _ in range(iterations):
            centres, empty = cluster_means(x, cluster, len(bags), k)
            # Half the squared distance, less a term that is the same for all centres.
            norms = (centres.square().sum(2) / 2).masked_fill_(empty, torch.inf)
            far = segment.spread(norms, bags).sub_(segment.dot(x, centres, bags))
            cluster = first + far.min(1).indices
    return cluster


def cluster_means(x: Tensor, cluster: Tensor, bags: int, k: int) -> tuple[Tensor, Tensor]:
    """The means, (bags, k, width), and which clusters are empty, (bags, k)."""
    x = at_least_float32(x)
    sums = x.new_zeros(bags * k, x.shape[1]).index_add_(0, cluster, x)
    counts = x.new_zeros(bags * k).index_add_(0, cluster, x.new_ones(len(x))).view(bags, k)
    return sums.view(bags, k, -1) / counts.clamp_min(1)[:, :, None], counts == 0
