"""More formulas in the manner of `plain`, each as its paper has it, for evaluation."""

import math
from itertools import combinations

import torch
from torch.nn import functional as F

from tests.milzoo.poolers.plain import adjacency, attention_logits, cross_entropy


def pooled(x, a):
    return a.flatten().softmax(0) @ x


def relu_attention(network, x):
    return network[2](network[0](x).relu())[:, 0]


def dtfd_mil(pooler, bag):
    a = attention_logits(pooler.first_tier, bag.x, gated=True)[:, 0]
    order, losses, distilled = a.argsort(descending=True), [], []
    for m in range(pooler.pseudo_bags):
        tiles = order[m % len(order) :: pooler.pseudo_bags]
        weighted = a[tiles].softmax(0)[:, None] * bag.x[tiles]
        losses.append(cross_entropy(pooler.classifier(weighted.sum(0)), bag.label))
        p = (weighted @ pooler.classifier.weight.T).softmax(1)[:, -1]
        most, least = bag.x[tiles[p.argmax()]], bag.x[tiles[p.argmin()]]
        choices = {"afs": [weighted.sum(0)], "max": [most], "max-min": [most, least]}
        distilled += choices[pooler.distil]
    f = torch.stack(distilled).detach()
    z = pooled(f, attention_logits(pooler.second_tier, f, gated=True))
    return {"embedding": z, "scores": a, "first_tier": torch.stack(losses).mean()}


def acmil(pooler, bag):
    a = attention_logits(pooler.attention, bag.x, gated=True)
    weights = a.softmax(0).T
    out = {"embedding": weights.mean(0) @ bag.x, "scores": a.mean(1)}
    if pooler.branches == 1:
        return out
    branches = zip(pooler.classifiers, weights, strict=True)
    losses = [cross_entropy(classifier(w @ bag.x), bag.label) for classifier, w in branches]
    cosines = [F.cosine_similarity(v, w, dim=0) for v, w in combinations(weights, 2)]
    return out | {"branches": torch.stack(losses).mean(), "diversity": torch.stack(cosines).mean()}


def mhim_mil(pooler, bag):
    a = relu_attention(pooler.attention, bag.x)
    return {"embedding": pooled(bag.x, a), "scores": a}


def rrt_mil(pooler, bag):
    def self_attention(layer, x):
        outputs = []
        q, k, v = (f(x).chunk(layer.heads, 1) for f in (layer.query, layer.key, layer.value))
        for head in range(layer.heads):
            logits = q[head] @ k[head].T / math.sqrt(q[head].shape[1])
            if layer.filters is not None:
                column = layer.filters[head][None, None, :, None]
                logits = logits + F.conv2d(logits[None], column, padding="same")[0]
            outputs.append(logits.softmax(1) @ v[head])
        return layer.out(torch.cat(outputs, dim=1))

    n, count = len(bag.x), pooler.regions
    side = math.ceil(math.sqrt(n) / count) * count
    square = torch.arange(side**2).view(side, side)
    regions = [block.flatten() for band in square.chunk(count) for block in band.chunk(count, 1)]

    def cut(x):
        return [F.pad(x, (0, 0, 0, side**2 - n))[region] for region in regions]

    def joined(parts):
        return torch.cat(parts)[torch.cat(regions).argsort()][:n]

    t = bag.x + joined([self_attention(pooler.within, r) for r in cut(pooler.norms[0](bag.x))])
    parts = cut(pooler.norms[1](t))
    summaries = torch.stack([pooler.summarise(part).softmax(0).T @ part for part in parts], dim=1)
    mixed = torch.stack([self_attention(pooler.across, each) for each in summaries], dim=1)
    updates = []
    for part, own in zip(parts, mixed, strict=True):
        logits = pooler.summarise(part)
        low, high = logits.amin(0), logits.amax(0)
        updates.append(((logits - low) / (high - low + 1e-8) * logits.softmax(1)) @ own)
    t = pooler.norms[2](t + joined(updates) + pooler.shortcut * bag.x)
    a = relu_attention(pooler.attention, t)
    return {"embedding": pooled(t, a), "scores": a}


def wikg(pooler, bag):
    x = (bag.x + bag.x.mean(0)) / 2
    heads, tails, rows = pooler.head(x), pooler.tail(x), []
    for h in heads:
        products, senders = (tails @ h / math.sqrt(len(h))).topk(min(pooler.neighbours, len(x)))
        p, t = products.softmax(0)[:, None], tails[senders]
        gates = (h + p * t + (1 - p) * h).tanh()
        m = pooled(t, t.sum(1) * gates.sum(1) if pooler.match == "sums" else (t * gates).sum(1))
        rows.append(F.leaky_relu(pooler.of_sum(h + m)) + F.leaky_relu(pooler.of_product(h * m)))
    e = torch.stack(rows)
    a = pooler.attention[2](F.leaky_relu(pooler.attention[0](e)))[:, 0]
    return {"embedding": pooler.norm(pooled(e, a)), "scores": a}


def ilra(pooler, bag):
    def block(b, queries, keys):
        projected = b.head_query(b.query(queries)), b.head_key(b.key(keys))
        q, k, v = (
            torch.stack(rows.chunk(b.heads, 1))
            for rows in (*projected, b.head_value(b.value(keys)))
        )
        logits = q @ k.mT / math.sqrt(q.shape[2])
        y = b.norms[0](b.query(queries) + b.out(torch.cat(list(logits.softmax(2) @ v), dim=1)))
        y = b.norms[1](y + b.feed_forward(y).relu())
        return (y if b.gate is None else y * F.silu(b.gate(queries))), logits

    x = bag.x
    for to_latents, to_tiles in zip(pooler.to_latents, pooler.to_tiles, strict=True):
        x, _ = block(to_tiles, x, block(to_latents, to_latents.latents, x)[0])
    z, logits = block(pooler.pooling, pooler.pooling.latents, x)
    return {"embedding": z[0], "scores": logits.mean(0)[0]}


def patch_gcn(pooler, bag):
    a = adjacency(bag, pooler.neighbours, bag.coords is not None and pooler.graph == "auto")

    def conv(layer, h):
        heard = [h[row > 0].relu() + 1e-7 for row in a.fill_diagonal_(0)]
        sums = [((layer.sharpness * m).softmax(0) * m).sum(0) for m in heard]
        return layer.mlp(h + torch.stack(sums))

    h = [pooler.narrow[0](bag.x).relu()]
    h.append(conv(pooler.convs[0], h[0]))
    for layer, norm in zip(pooler.convs[1:], pooler.norms, strict=True):
        h.append(h[-1] + norm(conv(layer, h[-1])).relu())
    e = pooler.join[0](torch.cat(h, dim=1)).relu()
    scores = attention_logits(pooler.attention, e, gated=True)[:, 0]
    return {"embedding": pooler.after_pooling(pooled(e, scores)).relu(), "scores": scores}


def scan(x, dt, a, b, c):
    state, outputs = 0, []
    for x_t, dt_t, b_t, c_t in zip(x, dt, b, c, strict=True):
        state = (dt_t * a).exp() * state + torch.outer(b_t, dt_t * x_t)
        outputs.append(c_t @ state)
    return torch.stack(outputs)


def mamba_mil(pooler, bag):
    def mamba(branch, u):
        windows = F.pad(u, (0, 0, 3, 0)).unfold(0, 4, 1)
        u = F.silu((windows * branch.filters).sum(2) + branch.bias)
        low_rank, b, c = branch.select(u).split(branch.sizes, dim=1)
        dt = F.softplus(branch.step_size(low_rank))
        return scan(u, dt, -branch.log_rates.exp(), b, c) + branch.skip * u

    x, n, rate = bag.x, len(bag.x), pooler.rate
    order = torch.arange(n + -n % rate).view(-1, rate).T.flatten()
    for layer in pooler.layers:
        u, gate = layer.widen(layer.norm(x)), F.silu(layer.gate(layer.norm(x)))
        reordered = mamba(layer.branches[1], F.pad(u, (0, 0, 0, -n % rate))[order])
        x = x + layer.narrow(gate * (mamba(layer.branches[0], u) + reordered[order.argsort()][:n]))
    x = pooler.norm(x)
    a = attention_logits(pooler.attention, x, gated=False)[:, 0]
    return {"embedding": pooled(x, a), "scores": a}


def deep_attn_misl(pooler, bag):
    def means(cluster):
        return torch.stack([e[cluster == c].mean(0) for c in cluster.unique()])

    e = pooler.embed(bag.x).relu()
    cluster = e.sum(1).argsort(descending=True).argsort() * pooler.clusters // len(e)
    for _ in range(pooler.iterations):
        cluster = torch.cdist(e, means(cluster)).argmin(1)
    a = attention_logits(pooler.attention, means(cluster), gated=False)[:, 0]
    z = pooler.after_pooling[0](pooled(means(cluster), a)).relu()
    return {"embedding": z, "scores": a[cluster.unique(return_inverse=True)[1]]}


FORMULAS = {
    "dtfd-mil": dtfd_mil,
    "acmil": acmil,
    "mhim-mil": mhim_mil,
    "rrt-mil": rrt_mil,
    "wikg": wikg,
    "ilra": ilra,
    "patch-gcn": patch_gcn,
    "mamba-mil": mamba_mil,
    "deep-attn-misl": deep_attn_misl,
}
