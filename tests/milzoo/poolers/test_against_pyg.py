"""The graph poolers against the same networks built from PyTorch Geometric's layers."""

import torch
from torch.nn import functional as F

import milzoo
from tests.cohorts import extra_or_skip
from tests.milzoo.poolers import plain
from tests.milzoo.poolers.examples import WIDTH, assert_same_with_gradients, make_bags, make_pooler

gnn = extra_or_skip("torch_geometric.nn")


def adjacency(bag):
    return plain.adjacency(plain.Bag(bag.features, bag.coords, None, bag.slides, 0, None), 8, True)


def test_graph_cnn_is_sage_layers_around_diff_pool():
    def layer(modules, x, a):
        conv = gnn.SAGEConv(WIDTH, WIDTH, root_weight=False)
        conv.lin_l = modules[0]
        return modules[2](F.leaky_relu(conv(x, a.nonzero().T)))

    pooler, bags = make_pooler("graph-cnn:clusters=3,link_weight=1"), make_bags(40, 15, slides=2)
    inputs = [bags.features.requires_grad_(), *pooler.parameters()]
    embeddings, links = [], []
    for bag in bags:
        x, a = bag.features, adjacency(bag)
        z, s = layer(pooler.embed, x, a), pooler.assign[3](layer(pooler.assign, x, a))
        clusters, between, link, _ = gnn.dense_diff_pool(z, a, s, normalize=False)
        means = between[0] @ clusters[0] / between[0].sum(1, keepdim=True)
        embeddings.append(pooler.embed_clusters(means).amax(0))
        links.append(link / len(x))
    pooled = pooler(bags)
    link = pooler.losses(pooled, milzoo.Targets(torch.tensor([0, 1]), bags))["link"]
    expected = {"z": torch.stack(embeddings), "link": torch.stack(links).mean()}
    assert_same_with_gradients({"z": pooled.embedding, "link": link}, expected, inputs)


def test_patch_gcn_is_deeper_gcn_with_attentional_aggregation():
    def conv(ours):
        theirs = gnn.GENConv(WIDTH, WIDTH, aggr="softmax", learn_t=True)
        theirs.aggr_module.t, theirs.mlp = ours.sharpness, ours.mlp
        return theirs

    pooler, bags = make_pooler("patch-gcn"), make_bags(40, 1, 15, slides=2)
    inputs = [bags.features.requires_grad_(), *pooler.parameters()]
    edges = torch.block_diag(*map(adjacency, bags)).fill_diagonal_(0).nonzero().T
    h = [pooler.narrow(bags.features)]
    h.append(conv(pooler.convs[0])(h[0], edges))
    for ours, norm in zip(pooler.convs[1:], pooler.norms, strict=True):
        h.append(gnn.DeepGCNLayer(conv(ours), norm, F.relu, block="res")(h[-1], edges))
    z = gnn.AttentionalAggregation(pooler.attention)(pooler.join(torch.cat(h, dim=1)), bags.index)
    expected = {"z": pooler.after_pooling(z).relu()}
    assert_same_with_gradients({"z": pooler(bags).embedding}, expected, inputs)
