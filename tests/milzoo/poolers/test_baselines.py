"""What the formulas do not reach: random training steps, and the paths of large inputs."""

import pytest
import torch

import milzoo
from milzoo.layers import graph
from milzoo.poolers import mamba_mil
from tests.milzoo.poolers import plain, plain_baselines
from tests.milzoo.poolers.examples import WIDTH, assert_same_with_gradients, make_bags, make_pooler


def losses(pooler, pooled, bags):
    return pooler.losses(pooled, milzoo.Targets(torch.ones(len(bags), dtype=torch.long), bags))


def marked_bags(*sizes):
    """Tile i of a bag is feature i, so a weighted sum of tiles shows its weights."""
    return milzoo.Bags.from_list([torch.eye(WIDTH).double()[:size] for size in sizes])


def test_dtfd_splits_each_bag_evenly_and_anew_in_each_step():
    pooler, bags = make_pooler("dtfd-mil").train(), marked_bags(14, 2)
    first, second = (pooler(bags).extras["parts"] > 0 for _ in range(2))
    assert first.sum(2).tolist() == [[4, 4, 3, 3], [1, 1, 1, 1]]
    assert first.sum(1).tolist() == [[1] * 14 + [0] * 2, [2] * 2 + [0] * 14]
    assert not torch.equal(first, second)


@pytest.mark.parametrize("distil", ["afs", "max-min"])
def test_each_tier_of_dtfd_learns_from_its_own_loss_alone(distil):
    pooler, bags = make_pooler(f"dtfd-mil:distil={distil}").train(), make_bags(20, 9)
    inputs = [bags.features.requires_grad_(), pooler.first_tier.v.weight]
    inputs.append(pooler.second_tier.v.weight)
    pooled = pooler(bags)
    reached = [
        [each is not None for each in torch.autograd.grad(loss, inputs, allow_unused=True)]
        for loss in (losses(pooler, pooled, bags)["first_tier"], pooled.embedding.sum())
    ]
    assert reached == [[True, True, False], [False, False, True]]


def test_acmil_masks_a_random_share_of_each_branchs_top_tiles():
    pooler, bags = make_pooler("acmil").train(), make_bags(40, 4, 1)
    steps = torch.stack([pooler(bags).extras["weights"] == 0 for _ in range(30)])
    for masked, count in zip(steps.split(bags.sizes, dim=1), [6, 2, 0], strict=True):
        assert (masked.sum(1) == count).all()
    scores = pooler.attention(bags.features[:40])
    assert torch.equal(steps[:, :40].any(0), scores >= scores.topk(10, dim=0).values[-1])


def test_mhim_masks_by_the_teachers_attention():
    pooler = make_pooler("mhim-mil:warmup=0,high_mask=0.1,low_mask=0.25,random_mask=0").train()
    bags = marked_bags(16, 3)
    order = (pooler.teacher_w @ pooler.teacher_v.relu())[0].argsort(descending=True)
    seen = torch.stack([pooler(bags).embedding > 0 for _ in range(100)]).double().mean(0)
    assert seen[0, order[:3]].tolist() == pytest.approx([0.5] * 3, abs=0.15)
    assert seen[0, order[3:]].tolist() == [1] * 9 + [0] * 4
    assert seen[1, :3].tolist() == [1] * 3


def test_mhims_student_pools_a_random_sample_and_is_drawn_to_the_teacher():
    pooler, bags = make_pooler("mhim-mil:warmup=0").train(), marked_bags(16, 5, 1)
    pooled, expected = pooler(bags), []
    assert (pooled.embedding > 0).sum(1).tolist() == [8, 3, 1]
    for bag, z in zip(bags, pooled.embedding, strict=True):
        left = torch.eye(WIDTH).double()[z > 0]
        a = plain_baselines.relu_attention(pooler.attention, left)
        torch.testing.assert_close(z, plain_baselines.pooled(left, a))
        advice = (bag.features @ pooler.teacher_v.T).relu() @ pooler.teacher_w.T
        teacher = plain_baselines.pooled(bag.features, advice)
        expected.append(-0.1 * (teacher / 0.1).softmax(0) @ z.log_softmax(0))
    torch.testing.assert_close(losses(pooler, pooled, bags)["consistency"], sum(expected) / 3)


@torch.no_grad()
def test_mhims_teacher_starts_as_the_warmed_up_student_and_then_lags():
    pooler, bags = make_pooler("mhim-mil:momentum=0.9").train(), marked_bags(16)
    student = pooler.attention[0].weight
    pooler.start_epoch(0)
    assert (pooler(bags).embedding > 0).all()
    pooler.after_step()
    torch.testing.assert_close(pooler.teacher_v, student)
    pooler.start_epoch(1)
    student += 1
    pooler.after_step()
    torch.testing.assert_close(pooler.teacher_v, student - 0.9)


@pytest.mark.parametrize(
    ("name", "module", "limit"),
    [("mamba-mil", mamba_mil, "_MOST_STORED"), ("wikg", graph, "_DISTANCES_AT_ONCE")],
)
def test_saving_memory_changes_no_number(monkeypatch, name, module, limit):
    pooler, bags = make_pooler(name), make_bags(30, 7)
    inputs = [bags.features.requires_grad_(), *pooler.parameters()]
    expected = pooler(bags).embedding
    monkeypatch.setattr(module, limit, 100)
    assert_same_with_gradients({"z": pooler(bags).embedding}, {"z": expected}, inputs)


def test_a_tile_far_out_of_range_does_not_swamp_patch_gcns_softmax():
    pooler, bag = make_pooler("patch-gcn"), make_bags(60)
    bag.features[0] *= 150
    one = plain.Bag(bag.features, bag.coords, bag.pitch, torch.zeros(60), 0, None)
    expected = plain_baselines.patch_gcn(pooler, one)["scores"].float()
    assert pooler.narrow(bag.features).max() > 100  # Its exponential overflows float32.
    actual = pooler.float()(bag.with_features(bag.features.float())).scores
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
