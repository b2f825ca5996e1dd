"""Each pooler's formula for one bag, written the slow and obvious way.

A function here takes the pooler, for its weights and options, and one `Bag`. It returns the
outputs and losses by name. None of them calls the code under test.
"""

import math
from dataclasses import dataclass

import torch
from torch import distributions as D
from torch.nn import functional as F


@dataclass
class Bag:
    x: torch.Tensor
    coords: torch.Tensor | None
    pitch: float | None
    slides: torch.Tensor
    label: int
    negative_class: int | None


def cross_entropy(logits, label):
    return -logits.log_softmax(0)[label]


def lse(x, sharpness):
    return (sharpness * x).exp().mean(0).log() / sharpness


def fixed(reduce):
    return lambda pooler, bag: {"embedding": reduce(pooler, bag.x)}


def instance(reduce):
    def formula(pooler, bag):
        scores = pooler.classifier(bag.x)
        if pooler.num_classes == 2:
            positive = reduce(pooler, scores.sigmoid())
            p = torch.cat([1 - positive, positive])
        else:
            p = reduce(pooler, scores.softmax(1))
            p = p / p.sum()
        return {"embedding": p, "logits": p.log(), "scores": scores.squeeze(1)}

    return formula


def attention_logits(network, x, gated):
    hidden = network.v(x).tanh()
    return network.w(hidden * network.u(x).sigmoid() if gated else hidden)


def attention(gated):
    def formula(pooler, bag):
        a = attention_logits(pooler.attention, bag.x, gated)
        return {"embedding": (a.softmax(0) * bag.x).sum(0), "scores": a[:, 0]}

    return formula


def masked_dense_conv(conv, image, mask):
    weight = conv.weight.permute(2, 3, 0, 1)
    return F.conv2d(image, weight, conv.bias, padding="same") * mask


def sparseconvmil(pooler, bag):
    sites = []
    for slide in bag.slides.unique():
        x, coords = bag.x[bag.slides == slide], bag.coords[bag.slides == slide].double()
        cells = (coords / (pooler.downsampling or bag.pitch)).floor().long()
        cells -= cells.amin(0)
        width, height = (cells.amax(0) + 1).tolist()
        image, count = x.new_zeros(x.shape[1], height, width), x.new_zeros(height, width)
        for tile, (column, row) in zip(x, cells, strict=True):
            image[:, row, column] += tile
            count[row, column] += 1
        image = image / count.clamp_min(1)
        for conv in pooler.convs:
            image = masked_dense_conv(conv, image, count > 0).relu()
        sites.append(image[:, count > 0])
    return {"embedding": torch.cat(sites, dim=1).mean(1)}


def adjacency(bag, k, spatial):
    points = bag.coords.double() if spatial else bag.x.detach()
    a = torch.eye(len(points), dtype=bag.x.dtype)
    for i, point in enumerate(points):
        distances = (points - point).square().sum(1).tolist()
        others = [j for j in range(len(points)) if j != i and bag.slides[j] == bag.slides[i]]
        for j in sorted(others, key=lambda j: (distances[j], points[j].tolist()))[:k]:
            a[i, j] = a[j, i] = 1
    return a


def graph_cnn(pooler, bag):
    def layer(modules, a, x):
        linear, _, norm = modules[:3]
        return norm(F.leaky_relu(linear(a @ x / a.sum(1, keepdim=True)), 0.01))

    def read_out(clusters):
        return clusters.max(0).values if pooler.readout == "max" else clusters.flatten()

    n = len(bag.x)
    a = adjacency(bag, pooler.neighbours, bag.coords is not None and pooler.graph == "auto")
    z = layer(pooler.embed, a, bag.x)
    s = pooler.assign[3](layer(pooler.assign, a, bag.x)).softmax(1)
    after_pooling = pooler.cluster_head(read_out(s.T @ z / n))
    return {
        "embedding": read_out(layer(pooler.embed_clusters, s.T @ a @ s, s.T @ z)),
        "link": pooler.link_weight * torch.linalg.norm(a - s @ s.T) / n,
        "tile_head": pooler.head_weight * cross_entropy(pooler.tile_head(z.mean(0)), bag.label),
        "cluster_head": pooler.head_weight * cross_entropy(after_pooling, bag.label),
    }


def class_log_likelihoods(mixture, z):
    gaussians = D.Independent(D.Normal(mixture.means, mixture.variances.sqrt()), 1)
    return D.MixtureSameFamily(D.Categorical(logits=mixture.mixing), gaussians).log_prob(z[:, None])


def flow_mil(pooler, bag):
    x = pooler.bag_projector(bag.x)
    a = attention_logits(pooler.attention, x, gated=False)
    kept, changed = pooler.latent_projector(bag.x).tensor_split([x.shape[1] // 2], dim=1)
    for block in pooler.flow.blocks:
        hidden = block.hidden(kept).relu()
        log_scale = (0.5 + block.scale(hidden).sigmoid()).log()
        kept, changed = changed * log_scale.exp() + block.shift(hidden), kept
    z = torch.cat([changed, kept] if len(pooler.flow.blocks) % 2 else [kept, changed], dim=1)
    posterior = (class_log_likelihoods(pooler.mixture, z) / pooler.temperature).softmax(1)
    logits = pooler.classifier(z)

    own = posterior[:, bag.label]
    if bag.label == bag.negative_class:
        pseudo = torch.full((len(z),), bag.label)
    else:
        low, high = pooler.extremes
        scaled = ((a - low) / (high - low)).clamp(0, 1)
        votes = ((1 - scaled) / (pooler.num_classes - 1)).repeat(1, pooler.num_classes)
        votes[:, bag.label] = scaled[:, 0]
        pseudo = ((pooler.h * posterior + votes) / (1 + pooler.h)).detach()
        own = own.sort(descending=True).values[: pooler.proto_top]
    binary = pooler.num_classes == 2
    return {
        "embedding": (a.softmax(0) * (x if pooler.aggregate == "x" else z)).sum(0),
        "scores": logits[:, 1] - logits[:, 0] if binary else logits.log_softmax(1),
        "prototype": -pooler.proto_weight * own.mean().log(),
        "instance": F.cross_entropy(logits, pseudo),
    }


def clam(pooler, bag):
    def smooth_svm(c, tiles, wanted):
        logit = pooler.tile_classifiers(bag.x[tiles])[:, c]
        pair, wanted = torch.stack([0 * logit, logit], dim=1), torch.tensor(wanted)
        return F.cross_entropy(pair + pooler.margin * (1 - F.one_hot(wanted, 2)), wanted)

    n, multi = len(bag.x), pooler.classifiers is not None
    a = attention_logits(pooler.attention, bag.x, gated=True)
    z = a.softmax(0).T @ bag.x
    terms = []
    for c in range(pooler.num_classes):
        order = a[:, c if multi else 0].argsort(descending=True).tolist()
        most, least = order[: min(pooler.k, n - n // 2)], order[::-1][: min(pooler.k, n // 2)]
        if c == bag.label:
            terms.append(smooth_svm(c, most + least, [1] * len(most) + [0] * len(least)))
        elif bag.negative_class is None:
            terms.append(smooth_svm(c, most, [0] * len(most)))
    loss = pooler.instance_weight * torch.stack(terms).mean()
    out = {"embedding": z.flatten(), "scores": a.squeeze(1), "instance": loss}
    return out | {"logits": pooler.classifiers(z).diagonal()} if multi else out


def dsmil(pooler, bag):
    scores, q, v = pooler.tile_classifier(bag.x), pooler.query(bag.x), pooler.value(bag.x)
    best, critical = scores.max(0)
    z = ((q @ q[critical].T / math.sqrt(q.shape[1])).softmax(0).T @ v).flatten()
    logits = (best + pooler.bag_classifier(z)) / 2
    if pooler.num_classes == 2:
        logits = torch.cat([0 * logits, logits])
    return {"embedding": z, "scores": scores.squeeze(1), "logits": logits}


def nystrom(layer, x):
    def attend(q, k):
        return (q @ k.T / math.sqrt(q.shape[1])).softmax(1)

    def landmarks(rows):
        run = torch.arange(len(rows)) * layer.landmarks // len(rows)
        return torch.stack([rows[run == r].mean(0) for r in range(layer.landmarks)])

    heads = []
    projected = (
        linear(x).chunk(layer.heads, 1) for linear in (layer.query, layer.key, layer.value)
    )
    for q, k, v, taps in zip(*projected, layer.filters, strict=True):
        if len(x) <= layer.landmarks:
            weights = attend(q, k)
        else:
            a, eye = attend(landmarks(q), landmarks(k)), torch.eye(layer.landmarks)
            z = a.T / (torch.linalg.norm(a, 1) * torch.linalg.norm(a, torch.inf))
            for _ in range(6):
                z = z @ (13 * eye - a @ z @ (15 * eye - a @ z @ (7 * eye - a @ z))) / 4
            weights = attend(q, landmarks(k)) @ z @ attend(landmarks(q), k)
        heads.append(weights @ v + F.conv1d(v.T[:, None], taps[None, None], padding=16)[:, 0].T)
    return layer.out(torch.cat(heads, dim=1))


def transmil(pooler, bag):
    side = math.ceil(math.sqrt(len(bag.x)))
    t = torch.cat([pooler.token, bag.x, bag.x])[: 1 + side**2]
    t = t + nystrom(pooler.first, pooler.norms[0](t))
    square = t[1:].T.reshape(-1, side, side)
    square = square + sum(
        F.conv2d(square, conv.weight, conv.bias, padding="same", groups=len(square))
        for conv in pooler.convs
    )
    t = torch.cat([t[:1], square.flatten(1).T])
    layer, normed = pooler.second, pooler.norms[1](t)
    q, k = (linear(normed).chunk(layer.heads, 1) for linear in (layer.query, layer.key))
    logits = torch.stack([k[h] @ q[h][0] / math.sqrt(q[h].shape[1]) for h in range(layer.heads)])
    return {
        "embedding": pooler.norms[2](t + nystrom(layer, normed))[0],
        "scores": logits.mean(0)[1 : 1 + len(bag.x)],
    }


REDUCTIONS = {
    "mean": lambda pooler, x: x.mean(0),
    "max": lambda pooler, x: x.max(0).values,
    "lse": lambda pooler, x: lse(x, pooler.sharpness),
}

FORMULAS = {
    **{name: fixed(reduce) for name, reduce in REDUCTIONS.items()},
    **{f"instance-{name}": instance(reduce) for name, reduce in REDUCTIONS.items()},
    "attention": attention(gated=False),
    "gated-attention": attention(gated=True),
    "sparseconvmil": sparseconvmil,
    "graph-cnn": graph_cnn,
    "flow-mil": flow_mil,
    "clam": clam,
    "dsmil": dsmil,
    "transmil": transmil,
}
