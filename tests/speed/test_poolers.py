"""Every pooler alone, and some against other implementations. One thread.

A precision is that of our side. The other side is always fp32, as its authors ship it.
"""

import h5py
import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch import nn

import milzoo
from bench.protocol.entrants import Entrant
from bench.protocol.models import build_model
from bench.protocol.settings import ModelSettings, TrainSettings
from bench.training.inference import autocast
from bench.training.optimiser import Optimiser
from milzoo.hardware import has_native_bf16
from milzoo.layers.linear import linear
from milzoo.tasks.classification import Classification
from tests.milzoo.poolers import plain
from tests.milzoo.poolers.examples import BUILT_IN

pytestmark = pytest.mark.usefixtures("one_thread")

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32} | ({"bf16": torch.bfloat16} if has_native_bf16("cpu") else {})

# Bag sizes and width.
SHAPES = {
    "small": ([10 + 4 * n for n in range(16)], 128),
    "odd": ([700, 3, 1301], 200),
    "slide": ([5000], 512),
}


def make_bags(sizes, width, coords=True):
    torch.manual_seed(0)
    places = [
        256 * torch.stack([torch.arange(n) % int(n**0.5), torch.arange(n) // int(n**0.5)], 1)
        for n in sizes
    ]
    return milzoo.Bags.from_list(
        [torch.randn(n, width) for n in sizes], places if coords else None, 256
    )


def training(pooler, bags, precision="fp32"):
    labels = torch.ones(len(bags), dtype=torch.long)
    pooler.start_epoch(1)
    bags = bags.with_features(bags.features.detach().to(DTYPES[precision]).requires_grad_())

    def step():
        fresh = bags.with_features(bags.features)  # Nothing is cached from the step before.
        with autocast(CPU, precision):
            pooled = pooler(fresh)
            losses = pooler.losses(pooled, milzoo.Targets(labels, fresh, 0)).values()
        (
            sum(losses) + (pooled.embedding if pooled.logits is None else pooled.logits).sum()
        ).backward()
        bags.features.grad = None

    return step


def whole_step(sizes, features, width, precision):
    """Gated attention, from stored features to the optimiser's update."""
    bags = milzoo.Bags.from_list([torch.randn(size, features).half() for size in sizes])
    task = Classification(classes=("no", "yes"))
    model = build_model(
        Entrant.parse("gated-attention"), ModelSettings(width=width), features, task
    )
    optimiser = Optimiser(model.parameters(), TrainSettings())

    def step():
        with autocast(CPU, precision):
            loss = nn.functional.cross_entropy(model(bags)[0], torch.ones(len(sizes), dtype=int))
        loss.backward()
        optimiser.step()

    return step


@pytest.mark.parametrize("mode", ["training", "inference"])
@pytest.mark.parametrize(
    ("shape", "precision"), [("small", "fp32"), ("odd", "fp32"), *(("slide", p) for p in DTYPES)]
)
@pytest.mark.parametrize("name", BUILT_IN)
def test_pooler(benchmark, name, shape, precision, mode):
    bags = make_bags(*SHAPES[shape])
    bags = bags.with_features(bags.features.to(DTYPES[precision]))
    pooler = milzoo.create_pooler(name, SHAPES[shape][1], 2).train(mode == "training")

    def inference():
        with torch.no_grad(), autocast(CPU, precision):
            pooler(bags)

    step = training(pooler, bags, precision) if mode == "training" else inference
    benchmark.group = f"{mode}, {shape}, {precision}"
    benchmark.pedantic(step, rounds=2 if shape == "slide" else 5, warmup_rounds=1)


@pytest.mark.parametrize("precision", DTYPES)
def test_gated_attention_step_against_its_matrix_products(race, precision):
    """The ratio is the share of the machine's matrix-product rate that a whole step reaches."""
    x, weight = (torch.randn(rows, 1024, dtype=DTYPES[precision]) for rows in (5000, 512))

    def products():
        # As many multiplications: two products for the embedder, and three for the gates.
        for rows in (5000, 5000, 5000 * 3 * 256 // 1024):
            linear(x[:rows], weight)

    race(whole_step([5000], 1024, 512, precision), products, rounds=10)


@pytest.mark.parametrize(
    ("shape", "precision"), [("small", "fp32"), *(("slide", p) for p in DTYPES)]
)
@pytest.mark.parametrize("name", ["flow-mil", "graph-cnn"])
def test_against_the_plain_formula(race, monkeypatch, name, shape, precision):
    def adjacency(bag, k, spatial):
        points = bag.coords if spatial else bag.x.detach()
        nearest = torch.cdist(points, points).topk(k + 1, largest=False).indices
        a = torch.zeros(len(points), len(points)).scatter_(1, nearest, 1)
        return torch.maximum(a, a.T)

    monkeypatch.setattr(plain, "adjacency", adjacency)  # The oracle's own is a Python loop.
    bags = make_bags(*SHAPES[shape], coords=shape == "slide")
    pooler = milzoo.create_pooler(name, SHAPES[shape][1], 2)
    if name == "flow-mil":
        pooler.extremes.copy_(torch.tensor([-1, 1]))

    def bag_by_bag():
        outputs = [
            plain.FORMULAS[name](pooler, plain.Bag(b.features, b.coords, 256, None, 1, 0))
            for b in bags
        ]
        sum(v.sum() for each in outputs for k, v in each.items() if k != "scores").backward()

    bags.features.requires_grad_()
    race(training(pooler, bags, precision), bag_by_bag, rounds=3 if shape == "slide" else 30)


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("name", ["clam", "dsmil", "transmil"])
def test_against_torchmil(race, name, precision):
    from torchmil import models

    theirs = {
        "clam": lambda: models.CLAM_SB((512,), att_dim=256, gated=True, k_sample=8),
        "dsmil": lambda: models.DSMIL((512,), att_dim=128),
        "transmil": lambda: models.TransMIL((512,), att_dim=512, n_heads=8, n_landmarks=256),
    }[name]()
    bags = make_bags(*SHAPES["slide"])
    bags.features.requires_grad_()

    def step():
        _, losses = theirs.compute_loss(torch.ones(1, dtype=torch.long), bags.features[None])
        sum(losses.values()).backward()
        bags.features.grad = None

    race(
        training(milzoo.create_pooler(name, 512, 2), bags, precision),
        step,
        rounds=2 if name == "transmil" else 5,
    )


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("sampled", [False, True], ids=["whole", "10x200"])
def test_sparseconvmil_against_spconv(race, real_data, monkeypatch, sampled, precision):
    """On real tile positions, 512 to 32 to 32 channels. spconv is handed ready cells."""
    spconv = pytest.importorskip("spconv.pytorch")
    monkeypatch.setattr(spconv.ops, "get_current_stream", lambda: 0)
    grids = []
    for path in sorted(real_data("metadata").rglob("patches/*.h5")):
        with h5py.File(path) as file:
            coords = file["coords"][()]
        step = np.median(KDTree(coords).query(coords, k=2)[0][:, 1])
        grids.append(np.unique((coords - coords.min(0)) // step, axis=0).astype(int))
    random = np.random.default_rng(0)
    batches = (
        [[random.permutation(grids[n % 3])[:200] for n in range(10)]]
        if sampled
        else [[g] for g in grids]
    )
    pooler = milzoo.create_pooler("sparseconvmil", 512, 2)
    network = spconv.SparseSequential(
        *(spconv.SubMConv2d(512, 32, 3, indice_key="map", algo=spconv.ConvAlgo.Native), nn.ReLU()),
        *(spconv.SubMConv2d(32, 32, 3, indice_key="map", algo=spconv.ConvAlgo.Native), nn.ReLU()),
    )
    packed = [
        milzoo.Bags.from_list([torch.randn(len(g), 512) for g in batch], batch, 1)
        for batch in batches
    ]
    for bags in packed:
        bags.features.requires_grad_()
    cells = [torch.cat([bags.index[:, None], bags.coords], 1).int() for bags in packed]
    steps = [training(pooler, bags, precision) for bags in packed]

    def theirs():
        for bags, at in zip(packed, cells, strict=True):
            shape = (at[:, 1:].amax(0) + 1).tolist()
            out = network(spconv.SparseConvTensor(bags.features, at, shape, len(bags))).features
            milzoo.segment.mean(out, bags).sum().backward()
            bags.features.grad = None

    race(lambda: [step() for step in steps], theirs, rounds=30 if sampled else 5)
