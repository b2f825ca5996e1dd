import re
import subprocess
import sys
from importlib.resources import files

import pytest
import torch
from safetensors.torch import load, save

import milzoo
from milzoo import testing
from milzoo.registry import pooler_class
from tests.milzoo.poolers import plain, plain_baselines
from tests.milzoo.poolers.examples import (
    BUILT_IN,
    WIDTH,
    assert_same_with_gradients,
    make_bags,
    make_pooler,
)

FORMULAS = plain.FORMULAS | plain_baselines.FORMULAS
VARIANTS = [
    "lse:sharpness=3",
    "instance-lse:sharpness=3",
    "sparseconvmil:downsampling=600,channels=[5,4,3]",
    "sparseconvmil:downsampling=150,kernel=5,depth=1",
    "sparseconvmil:kernel=1,augment=none",
    "graph-cnn:neighbours=3,clusters=3,readout=concat,link_weight=2,head_weight=0.5",
    "graph-cnn:graph=features",
    "flow-mil:h=0.6,k=1,blocks=2,temperature=3,aggregate=z,proto_top=4,proto_weight=2",
    "flow-mil:norm=batch,alternate=true",
    "clam:branches=multi,k=3,instance_loss=ce",
    "transmil:landmarks=6,heads=2",
    "dtfd-mil:pseudo_bags=3,distil=max",
    "dtfd-mil:distil=max-min",
    "acmil:branches=1,k=3",
    "mhim-mil:warmup=0,high_mask=0.3,low_mask=0.4",
    "rrt-mil:regions=2,kernel=5,summaries=2,heads=2,shortcut=true",
    "wikg:neighbours=3,match=dot",
    "ilra:rank=3,layers=1,heads=2,hidden=10",
    "patch-gcn:neighbours=2,graph=features,layers=1,hidden=6",
    "mamba-mil:layers=1,rate=3,states=2",
    "deep-attn-misl:clusters=3,iterations=2",
]


def outputs(pooler, bags, labels, negative_class):
    pooled = pooler(bags)
    named = {name: getattr(pooled, name) for name in ("embedding", "scores", "logits")}
    named |= pooler.losses(pooled, milzoo.Targets(labels, bags, negative_class))
    return {name: value for name, value in named.items() if value is not None}


def plain_outputs(formula, pooler, bags, labels, negative_class):
    results = []
    for bag, label in zip(bags, labels.tolist(), strict=True):
        slides = torch.zeros(len(bag.features)) if bag.slides is None else bag.slides
        one = plain.Bag(bag.features, bag.coords, bag.pitch, slides, label, negative_class)
        results.append(formula(pooler, one))
    joins = {"embedding": torch.stack, "logits": torch.stack, "scores": torch.cat}
    return {
        name: joins.get(name, lambda losses: torch.stack(losses).mean())([r[name] for r in results])
        for name in results[0]
    }


@pytest.mark.parametrize(
    ("sizes", "classes", "negative_class", "layout"),
    [
        ((7, 1, 70, 2, 9), 2, 0, {}),
        ((21, 5, 30), 3, None, {"slides": 2}),
        ((21, 5, 30), 3, 1, {"slides": 2, "coords": False}),
        ((23,), 2, None, {"coords": False}),
    ],
    ids=["binary", "subtypes", "no-coords", "one-bag"],
)
@pytest.mark.parametrize("spec", BUILT_IN + VARIANTS)
def test_outputs_losses_and_gradients_equal_the_plain_formula(
    spec, sizes, classes, negative_class, layout
):
    name, pooler = spec.partition(":")[0], make_pooler(spec, classes)
    bags = make_bags(*sizes, **layout | ({"coords": True} if pooler.needs_coords else {}))
    if name == "flow-mil":
        pooler.extremes.copy_(torch.tensor([-0.5, 0.5]))
    inputs = [bags.features.requires_grad_(), *pooler.parameters()]
    batch = bags, (torch.arange(len(bags)) + 1) % classes, negative_class
    expected = plain_outputs(FORMULAS[name], pooler, *batch)
    assert_same_with_gradients(outputs(pooler, *batch), expected, inputs)


@pytest.mark.parametrize("spec", VARIANTS)
def test_options_keep_the_contract(spec):
    testing.check_pooler(spec)


@pytest.mark.parametrize("half_input", [False, True])
@pytest.mark.parametrize("spec", BUILT_IN + VARIANTS)
def test_bf16_autocast_is_close_to_float32(spec, half_input):
    pooler, bags = make_pooler(spec).float(), make_bags(30, 1, 60)
    features, labels = bags.features.bfloat16(), torch.tensor([0, 1, 1])
    expected = outputs(pooler, bags.with_features(features.float()), labels, 0)
    features = (features if half_input else features.float()).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        actual = outputs(pooler, bags.with_features(features), labels, 0)
    for name, value in expected.items():
        # A loss over the top few tiles jumps when rounding swaps one of them.
        tolerance = 0.05 if value.ndim else 0.1
        assert (actual[name] - value).norm() <= tolerance * value.norm(), name
    sum(value.sum() for value in actual.values()).backward()
    assert features.grad.isfinite().all()


@pytest.mark.parametrize("name", BUILT_IN)
def test_safetensors_restores_a_pooler(name):
    pooler, bags, labels = make_pooler(name), make_bags(12, 20), torch.tensor([0, 1])
    outputs(pooler.train(), make_bags(5, 40), labels, 0)
    pooler.start_epoch(1)
    restored = milzoo.create_pooler(name, WIDTH, 2).double()
    restored.load_state_dict(load(save(pooler.state_dict())))
    torch.testing.assert_close(*(outputs(p.eval(), bags, labels, 0) for p in (restored, pooler)))


@pytest.mark.parametrize(
    ("spec", "count"),
    [("attention", 65_793), ("gated-attention", 131_457), ("sparseconvmil:channels=12", 56_616)],
)
def test_parameter_counts(spec, count):
    assert sum(p.numel() for p in milzoo.create_pooler(spec, 512, 2).parameters()) == count


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("sparseconvmil:kernel=2", "must be odd"),
        ("sparseconvmil:channels=[8,8],depth=3", "does not fit depth=3"),
        ("sparseconvmil:channels=[]", "does not fit"),
        ("transmil:heads=5", "do not divide"),
        ("rrt-mil:heads=5", "do not divide"),
        ("rrt-mil:kernel=4", "must be odd"),
        ("ilra:hidden=12", "do not divide"),
        ("mhim-mil:random_mask=1", "less than 1"),
    ],
)
def test_options_that_do_not_fit_are_refused(spec, message):
    with pytest.raises(milzoo.InputError, match=message):
        milzoo.create_pooler(spec, WIDTH, 2)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_pooler_cites_its_paper(name):
    entries = files("milzoo.poolers").joinpath("references.bib").read_text()
    entry = re.search(rf"{{{name},\n  shorttitle = .*?year = {{(\d+)}}", entries, re.DOTALL)
    assert pooler_class(name).paper.endswith(entry[1])


@pytest.mark.parametrize(("task", "outputs"), [("survival", 4), ("regression", 1)])
@pytest.mark.parametrize("spec", [*BUILT_IN, "dtfd-mil:distil=max-min"])
def test_a_pooler_trains_without_classes_or_says_that_it_cannot(spec, task, outputs):
    case = testing.Case(spec, num_classes=outputs, task=task)
    if spec.startswith(("instance-", "flow-mil")):
        assert "is defined for classification" in case.obstacle()
    else:
        testing.check_gradients(case)


def test_listing_poolers_imports_no_slow_library():
    code = "import sys, milzoo; milzoo.list_poolers(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "milzoo.poolers.graph_cnn" in loaded
    assert not {"scipy", "spconv"} & set(loaded)
