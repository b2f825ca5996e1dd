import pytest
import torch

import milzoo
from tests.milzoo.poolers import plain
from tests.milzoo.poolers.examples import make_bags, make_pooler


def train_step(pooler, bags):
    pooled = pooler.train()(bags)
    return pooled, pooler.losses(pooled, milzoo.Targets(torch.ones(len(bags)).long(), bags, 0))


def test_evaluation_gives_each_tile_a_posterior_and_a_prototype():
    pooler, bags = make_pooler("flow-mil:k=4", classes=3), make_bags(20, 30)
    extras = pooler(bags).extras
    z, mixture = pooler.flow(pooler.latent_projector(bags.features)), pooler.mixture
    gaussians = torch.distributions.Normal(mixture.means, mixture.variances.sqrt())
    joint = gaussians.log_prob(z[:, None, None]).sum(3) + mixture.mixing.log_softmax(1)
    assert torch.equal(extras["prototype"], joint.flatten(1).argmax(1))
    posterior = plain.class_log_likelihoods(mixture, z).softmax(1)
    torch.testing.assert_close(extras["posterior"], posterior)
    attention = plain.attention_logits(pooler.attention, pooler.bag_projector(bags.features), False)
    torch.testing.assert_close(extras["attention"], attention[:, 0])


def test_an_epoch_hands_its_attention_extremes_to_the_next():
    pooler = make_pooler("flow-mil")
    for epoch, sizes in enumerate([(90, 80), (2, 3)]):
        pooler.start_epoch(2 * epoch)
        seen = torch.cat([train_step(pooler, make_bags(n))[0].extras["attention"] for n in sizes])
        pooler.eval()(make_bags(100))
        pooler.start_epoch(2 * epoch + 1)
        assert pooler.extremes.tolist() == [seen.min().item(), seen.max().item()]


def test_the_first_step_scales_attention_by_its_own_extremes():
    pooler, bags = make_pooler("flow-mil"), make_bags(30)
    pooler.start_epoch(0)
    first = train_step(pooler, bags)[1]
    pooler.start_epoch(1)
    torch.testing.assert_close(train_step(pooler, bags)[1], first)


@pytest.mark.parametrize(
    ("epoch", "learning"),
    [
        (0, {"bag_projector", "attention"}),
        (1, {"latent_projector", "flow", "mixture", "classifier"}),
    ],
)
def test_alternation_trains_one_branch_an_epoch(epoch, learning):
    pooler = make_pooler("flow-mil:alternate=true")
    pooler.start_epoch(epoch)
    pooled, losses = train_step(pooler, make_bags(20, 30))
    (pooled.embedding.sum() + sum(losses.values())).backward()
    reached = {name.split(".")[0] for name, p in pooler.named_parameters() if p.grad is not None}
    assert reached == learning


def test_the_optional_reconstruction_loss_is_only_rounding_error():
    losses = train_step(make_pooler("flow-mil:reconstruction_weight=1"), make_bags(20))[1]
    assert 0 < losses["reconstruction"] < 1e-25


@pytest.mark.parametrize(("temperature", "share"), [(1e-6, 1), (1e6, 0)])
def test_the_saturated_share(temperature, share):
    pooler, bags = make_pooler(f"flow-mil:temperature={temperature}"), make_bags(20, 30)
    assert pooler.diagnostics(pooler(bags), bags)["saturated_share"].tolist() == [share] * 2
