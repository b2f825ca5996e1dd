"""What lets a step be captured on a GPU: layouts made in advance, and no value read in a step."""

from dataclasses import replace

import pytest
import torch

import milzoo
from tests.milzoo.poolers.examples import BUILT_IN, PITCH, make_bags, make_pooler

SPATIAL = ["graph-cnn", "patch-gcn", "sparseconvmil", "sparseconvmil:kernel=5,augment=none"]


def with_layouts(pooler, bags):
    return replace(bags, layouts=[pooler.layout(bag) for bag in bags])


def embeddings(pooler, bags):
    torch.manual_seed(0)
    return torch.stack([pooler.train(step > 0)(bags).embedding for step in range(12)])


@pytest.mark.parametrize("sizes", [(60,), (60, 1, 9, 30)])
@pytest.mark.parametrize("spec", SPATIAL)
def test_layouts_change_no_number(spec, sizes):
    pooler, bags = make_pooler(spec), make_bags(*sizes, slides=2)
    laid_out = replace(with_layouts(pooler, bags), coords=None)
    torch.testing.assert_close(embeddings(pooler, laid_out), embeddings(pooler, bags))


def test_layouts_change_no_number_for_tissue_with_a_lattice_of_its_own():
    pooler, bags = make_pooler("sparseconvmil"), make_bags(70)
    bags.coords[:, 0] += 0.5 * PITCH * (bags.coords[:, 0] > 4 * PITCH)
    torch.testing.assert_close(
        embeddings(pooler, with_layouts(pooler, bags)), embeddings(pooler, bags)
    )


@pytest.mark.parametrize(
    ("spec", "scale"),
    [
        ("patch-gcn:graph=features", 1),
        ("sparseconvmil:downsampling=256", 1),
        ("sparseconvmil:augment=full", 1),
        ("sparseconvmil", 0.3),
    ],
)
def test_there_is_no_layout_where_a_step_decides_it(spec, scale):
    bag = make_bags(60)
    assert make_pooler(spec).layout(replace(bag, coords=scale * bag.coords)) is None


@pytest.mark.parametrize("spec", [*BUILT_IN, "dtfd-mil:distil=max-min", "transmil:landmarks=4"])
def test_a_step_on_one_bag_reads_no_value(spec):
    pooler = make_pooler(spec).train()
    bag = with_layouts(pooler, make_bags(70)).to("meta")
    pooler.start_epoch(1)
    pooled = pooler.to("meta")(bag.with_features(bag.features.requires_grad_()))
    targets = milzoo.Targets(torch.ones(1, dtype=torch.long, device="meta"), bag, 0)
    sum(pooler.losses(pooled, targets).values(), pooled.embedding.sum()).backward()
    with torch.no_grad():
        pooler.after_step()
        pooler.diagnostics(pooler.eval()(bag), bag)
    assert pooler.replayable
    assert bag.features.grad.is_meta
