"""Models as researchers write them, each held against the bare module."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import milzoo
from milzoo import InputError, Targets, testing

pytestmark = pytest.mark.usefixtures("own_registry")

WIDTH = 6
Named = namedtuple("Named", ["embedding", "logits"])


class Net(nn.Module):
    """`finish(z, a, h)` makes the output from the logits, attention logits and tile embeddings."""

    def __init__(self, width, classes, finish=lambda z, a, h: z):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(width, 5), nn.Tanh(), nn.Dropout(0.25))
        self.attend, self.classify, self.finish = nn.Linear(5, 1), nn.Linear(5, classes), finish

    def parts(self, x):
        h = self.embed(x)
        a = self.attend(h)[..., 0]
        return self.classify(torch.bmm(a.softmax(1)[:, None], h)[:, 0]), a, h

    def forward(self, x):
        return self.finish(*self.parts(x))


def port(factory, classes=2, task="classification", **keywords):
    milzoo.register_model("net", factory, **keywords)
    torch.manual_seed(0)
    pooler = milzoo.create_pooler("net", WIDTH, classes).eval()
    pooler.task = task
    return pooler


def bags_of(*sizes):
    return testing.Case("net", WIDTH).bags(*sizes)


def bare(pooler, bags, part=0):
    """The logits, or the attention logits, from the module alone."""
    found = [pooler.model.parts(bag.features[None])[part] for bag in bags]
    return torch.cat(found, dim=part)


@pytest.mark.parametrize(
    "finish",
    [
        lambda z, a, h: z,
        lambda z, a, h: z.squeeze(),
        lambda z, a, h: (z, z.softmax(1), z.argmax(1), {}),
        lambda z, a, h: (h.mean(1), z),
        lambda z, a, h: [z.argmax(1).float(), z],
        lambda z, a, h: {"aux_logits": -z, "risk": z.sum(1), "logits": z},
        lambda z, a, h: Named(h.mean(1)[:, :3], z),
        lambda z, a, h: (h, z),
    ],
)
def test_the_logits_are_the_bare_modules(finish):
    pooler, bags = port(lambda width, classes: Net(width, classes, finish), 3), bags_of(9, 1, 3)
    pooled = pooler(bags)
    assert torch.equal(pooled.logits, bare(pooler, bags))
    assert pooled.scores is None
    assert pooler.losses(pooler.train()(bags), Targets(torch.arange(3), bags)) == {}
    torch.manual_seed(0)
    torch.testing.assert_close(pooler.model.state_dict(), Net(WIDTH, 3).state_dict())


@pytest.mark.parametrize(
    ("task", "classes", "expected"),
    [
        ("classification", 2, lambda z: torch.cat([0 * z, z], 1)),
        ("survival", 4, lambda z: z.repeat(1, 4)),
        ("regression", 1, lambda z: z),
    ],
)
@pytest.mark.parametrize("ending", [torch.squeeze, torch.sigmoid])
def test_one_logit_serves_each_task(task, classes, expected, ending):
    pooler = port(lambda width, _: Net(width, 1, lambda z, a, h: ending(z)), classes, task)
    torch.testing.assert_close(pooler(bags := bags_of(4, 9)).logits, expected(bare(pooler, bags)))
    assert testing.failures(testing.Case("net", WIDTH, classes, task=task)) == {}


@pytest.mark.parametrize("ending", [F.softmax, F.log_softmax])
def test_probabilities_survive_bf16_and_are_refused_without_classes(ending):
    pooler = port(lambda *sizes: Net(*sizes, lambda z, a, h: ending(20 * z, dim=1)), 4)
    with torch.autocast("cpu", torch.bfloat16):
        logits = pooler(bags := bags_of(4, 9)).logits
    torch.testing.assert_close(logits, (20 * bare(pooler, bags)).log_softmax(1))
    for task, outputs in [("survival", 4), ("regression", 1)]:
        assert "softmax" in testing.Case("net", WIDTH, outputs, task=task).obstacle()


def test_a_mean_of_tile_probabilities_is_a_probability_and_small_logits_are_not():
    def votes(z, a, h):
        return a.sigmoid().mean(1), 0.5 + z / 10

    def model(width, _, part: int = 0):
        return Net(width, 1, lambda *parts: votes(*parts)[part])

    pooler, bags = port(model), bags_of(9)
    found = votes(*pooler.model.parts(bags.features[None]))
    torch.testing.assert_close(pooler(bags).logits.softmax(1)[:, 1], found[0])
    torch.manual_seed(0)
    logits = milzoo.create_pooler("net:part=1", WIDTH, 2).eval()(bags).logits
    assert 0 < found[1] < 1
    torch.testing.assert_close(logits[:, 1:], found[1])


def test_a_fixed_number_of_logits_is_not_applicable_to_another():
    pooler = port(lambda width, _: Net(width, 2), 3)
    assert testing.Case("net", WIDTH, 3).obstacle() == "gives 2 logits, and this task needs 3"
    with pytest.raises(InputError, match="gives 2 logits"):
        pooler(bags_of(4))
    testing.check_pooler("net")


@pytest.mark.parametrize(
    ("finish", "weights"),
    [
        (lambda z, a, h: (z, a), False),
        (lambda z, a, h: {"cam": h[..., 0], "attn": a.squeeze(), "logits": z}, False),
        (lambda z, a, h: (z, h, a.softmax(1).T.detach()), True),
        (lambda z, a, h: (z, a.softmax(1).expand(3, -1)), True),
    ],
)
def test_attention_becomes_tile_scores_that_compare_across_bags(finish, weights):
    pooler = port(lambda *sizes: Net(*sizes, finish))
    expected = [bare(pooler, bag, 1)[0] for bag in bags_of(9, 1, 2)]
    if weights:
        expected = [(len(a) * a.softmax(0)).log() for a in expected]
    torch.testing.assert_close(pooler(bags_of(9, 1, 2)).scores, torch.cat(expected))


@pytest.mark.parametrize(
    ("finish", "keywords"),
    [
        (lambda z, a, h: (z, a, a.square().mean(), z.softmax(1)[0, 1]), {}),
        (lambda z, a, h: {"y": z, "a": a, "aux_loss": a.square().mean(1), "entropy": a.sum()}, {}),
        (lambda z, a, h: (z, a), {"loss": lambda model, output, _: output[1].square().mean()}),
    ],
)
def test_an_auxiliary_loss_is_averaged_over_the_bags(finish, keywords):
    pooler, bags = port(lambda *sizes: Net(*sizes, finish), **keywords), bags_of(9, 3)
    pooled = pooler.train()(bags)
    (loss,) = pooler.losses(pooled, Targets(torch.arange(2), bags)).values()
    first, second = pooled.scores.square().split([9, 3])
    torch.testing.assert_close(loss, (first.mean() + second.mean()) / 2)
    assert loss.requires_grad


def test_a_loss_function_gets_each_bags_own_label():
    pooler = port(Net, loss=lambda model, output, targets: targets.loss(output))
    pooled, labels = pooler.train()(bags := bags_of(9, 3, 5)), torch.tensor([1, 0, 0])
    expected = {"loss": F.cross_entropy(pooled.logits, labels)}
    torch.testing.assert_close(pooler.losses(pooled, Targets(labels, bags)), expected)
    assert testing.Case("net", WIDTH, 4, task="survival").obstacle() is None


class Flat(Net):
    def forward(self, x):
        h = self.embed(x)
        return self.classify(self.attend(h).softmax(0).T @ h)


class Masked(Net):
    is_padding = False

    def forward(self, x, mask):
        h = self.embed(x)
        a = self.attend(h)[..., 0].masked_fill(mask == self.is_padding, -1e9)
        return self.classify((a.softmax(1)[..., None] * h).sum(1))


class Padded(Masked):
    is_padding = True


class Flagged(Net):
    def forward(self, x, label=None, mask=None, return_attention=False):
        assert label is None
        z, a, _ = self.parts(x)
        if not torch.is_grad_enabled():
            x.zero_()
        return (z, a) if return_attention else z.softmax(1) if self.training else z


@pytest.mark.parametrize("cls", [Flat, Masked, Padded, Flagged])
def test_other_ways_to_take_a_bag(cls):
    pooler, bags = port(cls), bags_of(9, 3)
    with torch.no_grad():
        pooled = pooler(bags)
    torch.testing.assert_close(pooled.logits, bare(pooler, bags_of(9, 3)))
    assert (pooled.scores is not None) == (cls is Flagged)
    assert torch.equal(bags.features, bags_of(9, 3).features)
    testing.check_pooler("net")


@pytest.mark.parametrize("optional", [False, True])
def test_coordinates(optional):
    def needed(model, x, coords, pitch):
        return model(x + coords[..., :1] / pitch)

    def if_any(model, x, coords=None):
        return model(x if coords is None else x + coords[..., :1] / 256)

    pooler, bags = port(Net, forward=if_any if optional else needed), bags_of(9, 3)
    moved = bags.with_features(bags.features + bags.coords[:, :1] / 256)
    torch.testing.assert_close(pooler(bags).logits, bare(pooler, moved))
    assert (testing.Case("net", WIDTH, coords=False).obstacle() is None) == optional
    testing.check_pooler("net")


class Awkward(nn.Module):
    """Lazy, order-dependent, random through NumPy, and unable to take small bags."""

    def __init__(self, num_classes, in_features, k: int = 3):
        super().__init__()
        self.norm, self.classify, self.k = (
            nn.BatchNorm1d(in_features),
            nn.LazyLinear(num_classes),
            k,
        )

    def forward(self, x):
        x = self.norm(x).cumsum(0)[np.random.permutation(len(x))]  # noqa: NPY002
        return self.classify(x.topk(self.k, dim=0).values.mean(0) + x[0]), x[:, 0]


def test_an_awkward_model_meets_the_contract_and_is_left_untouched():
    pooler = port(Awkward)
    assert pooler.model.norm.num_batches_tracked == 0
    assert len(pooler(bags_of(1, 2, 5)).scores) == 8
    assert "under 5 tiles" in milzoo.create_pooler("net:k=5", WIDTH, 2).describe()["Input"]
    testing.check_pooler("net")


def test_weights_that_the_factory_reuses_are_copied():
    shared = Net(WIDTH, 2).eval()
    pooler, bags = port(lambda *_: shared), bags_of(9)
    expected = shared(bags.features[None])
    assert torch.equal(pooler(bags).logits, expected)
    nn.init.zeros_(pooler.model.classify.weight)
    assert torch.equal(milzoo.create_pooler("net", WIDTH, 2).eval()(bags).logits, expected)


class ByKeyword(Net):
    def forward(self, **inputs): ...


class Labelled(Net):
    def forward(self, x, label): ...


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (Net(WIDTH, 2), "register a function that builds it"),
        (lambda width: Net(width, 2), "must take in_features and num_classes"),
        (lambda *_: None, "not a torch.nn.Module"),
        (ByKeyword, "by keyword only"),
        (Labelled, "needs 'label'"),
        (nn.Linear, r"returns tensors of shape \(1, 37, 2\)"),
        (lambda *_: Net(1024, 2), r"cannot be multiplied.*test_register_model.py, line \d+"),
        (lambda *sizes: nn.Sequential(Net(*sizes), nn.BatchNorm1d(2)), "one bag at a time"),
    ],
)
def test_what_cannot_work_says_why(factory, message):
    with pytest.raises(InputError, match=message):
        port(factory)
