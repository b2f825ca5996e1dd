"""Flow-MIL (Ma et al., ICCV 2025), reconstructed from the paper's supplement."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags
from milzoo.errors import InputError
from milzoo.layers.attention import AttentionScores
from milzoo.layers.flow import CouplingFlow
from milzoo.layers.linear import Linear
from milzoo.layers.mixture import GaussianMixture
from milzoo.pooler import Pooled, Pooler, Targets
from milzoo.registry import register_pooler

_SATURATED = 0.99


@register_pooler("flow-mil")
class FlowMIL(Pooler):
    """Attention pooling beside a tile classifier taught by attention and by prototypes.

        x_i = bag_projector(tile_i),  a_i = w tanh(V x_i)       (tiles, in_features), (tiles,)
        z_i = flow(latent_projector(tile_i))                    (tiles, in_features)
        p_i = P(class | z_i), with k Gaussians for each class   (tiles, classes)

    The embedding is sum_i softmax(a)_i x_i, and the tile scores are those of a linear classifier
    of z_i. The prototype loss is -log mean_i p_i[label]. The instance loss is the classifier's
    cross-entropy with the pseudo-labels (h p_i + a_i) / (1 + h), for a_i scaled to [0, 1].

    In evaluation `extras` has each tile's `attention` a_i, `posterior` p_i, and `prototype`: the
    likeliest Gaussian, numbered class * k + component.

    Args:
        h: The weight of the prototypes in the pseudo-labels.
        k: Gaussians for each class.
        blocks: Couplings in the flow.
        hidden: The width of the attention network.
        coupling_hidden: The width of each coupling's network: by default, in_features / 4.
        temperature: Divides the classes' log-likelihoods.
        norm: What follows the linear map of each projector.
        aggregate: Whether attention pools x or z.
        proto_top: Take the prototype loss over this many likeliest tiles, not the whole bag.
        proto_weight: The weight of the prototype loss.
        reconstruction_weight: The weight of the squared error of inverse(flow(.)).
        alternate: Train the bag branch in even epochs, and the latent branch in odd ones.
    """

    paper = "Ma et al., ICCV 2025"
    replayable = True
    tasks = ("classification",)
    tile_extras = ("attention", "prototype")

    extremes: Tensor
    """The least and greatest attention logit of the last epoch."""

    extremes_so_far: Tensor
    """The same, of this epoch."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        h: NonNegativeFloat = 0.2,
        k: PositiveInt = 5,
        blocks: PositiveInt = 5,
        hidden: PositiveInt = 128,
        coupling_hidden: PositiveInt | None = None,
        temperature: PositiveFloat = 1.0,
        norm: Literal["layer", "batch"] = "layer",
        aggregate: Literal["x", "z"] = "x",
        proto_top: PositiveInt | None = None,
        proto_weight: NonNegativeFloat = 1.0,
        reconstruction_weight: NonNegativeFloat = 0.0,
        alternate: bool = False,
    ):
        if in_features < 2:
            raise InputError("flow-mil splits the features in two, so it needs at least two.")
        super().__init__(in_features, num_classes)
        self.h, self.k, self.temperature, self.aggregate = h, k, temperature, aggregate
        self.proto_top, self.proto_weight = proto_top, proto_weight
        self.reconstruction_weight, self.alternate = reconstruction_weight, alternate
        self.replayable = norm == "layer"
        self.trains_bag_branch = self.trains_latent_branch = True

        self.bag_projector = _projector(in_features, norm)
        self.attention = AttentionScores(in_features, hidden)
        self.latent_projector = _projector(in_features, norm)
        self.flow = CouplingFlow(in_features, blocks, coupling_hidden or max(in_features // 4, 1))
        self.mixture = GaussianMixture(in_features, num_classes, k)
        self.classifier = nn.Linear(in_features, num_classes)
        for name in ("extremes", "extremes_so_far"):
            self.register_buffer(name, torch.tensor([torch.inf, -torch.inf]))

    def forward(self, bags: Bags) -> Pooled:
        learning = torch.is_grad_enabled()
        with torch.set_grad_enabled(learning and (self.trains_bag_branch or not self.training)):
            x = self.bag_projector(bags.features)
            attention = self.attention(x).squeeze(1)
        with torch.set_grad_enabled(learning and (self.trains_latent_branch or not self.training)):
            projected = self.latent_projector(bags.features)
            z = self.flow(projected)
            joint = self.mixture(z)
            log_posterior = (joint.logsumexp(2) / self.temperature).log_softmax(1)
            log_p = self.classifier(z).log_softmax(1, dtype=joint.dtype)

        extras = {"attention": attention.to(joint.dtype), "posterior": log_posterior.detach().exp()}
        extras |= {"log_posterior": log_posterior, "log_p": log_p}
        if not self.training:
            extras["prototype"] = joint.flatten(1).argmax(1)
        if self.reconstruction_weight:
            extras["reconstruction"] = (self.flow.inverse(z) - projected).square().mean(1)
        weights = segment.softmax(attention, bags)
        return Pooled(
            segment.weighted_sum(x if self.aggregate == "x" else z, weights, bags),
            log_p[:, 1] - log_p[:, 0] if self.num_classes == 2 else log_p,
            extras=extras,
        )

    def losses(self, pooled: Pooled, targets: Targets) -> dict[str, Tensor]:
        extras = pooled.extras
        attention = self._scaled(extras["attention"].detach())
        if not self.trains_latent_branch:
            return {}
        labels = segment.spread(targets.labels, targets.bags)
        pseudo = self._pseudo_labels(attention, extras["posterior"], labels, targets.negative_class)
        own_class = extras["log_posterior"].gather(1, labels[:, None]).squeeze(1)
        losses = {
            "prototype": self.proto_weight * self._prototype_loss(own_class, labels, targets),
            "instance": -segment.mean((pseudo * extras["log_p"]).sum(1), targets.bags).mean(),
        }
        if self.reconstruction_weight:
            error = segment.mean(extras["reconstruction"], targets.bags).mean()
            losses["reconstruction"] = self.reconstruction_weight * error
        return losses

    def _scaled(self, attention: Tensor) -> Tensor:
        """Attention logits on [0, 1], by the last epoch's extremes or, at first, this one's."""
        low, high = attention.aminmax()
        self.extremes_so_far[0].clamp_(max=low)
        self.extremes_so_far[1].clamp_(min=high)
        bounds = torch.where(self.extremes.isfinite(), self.extremes, self.extremes_so_far)
        low, high = bounds.unbind()
        return ((attention - low) / (high - low).clamp_min(1e-6)).clamp(0, 1)

    def _pseudo_labels(
        self, attention: Tensor, posterior: Tensor, labels: Tensor, negative_class: int | None
    ) -> Tensor:
        """(tiles, classes). Attention votes for the bag's class, and the rest is spread evenly."""
        own = labels[:, None] == torch.arange(self.num_classes, device=labels.device)
        attention = attention[:, None]
        votes = torch.where(own, attention, (1 - attention) / (self.num_classes - 1))
        pseudo = (self.h * posterior + votes) / (1 + self.h)
        if negative_class is None:
            return pseudo
        return torch.where(own[:, negative_class, None], own, pseudo)

    def _prototype_loss(self, own_class: Tensor, labels: Tensor, targets: Targets) -> Tensor:
        bags = targets.bags
        if self.proto_top is None:
            return -segment.log_mean_exp(own_class, bags).mean()
        chosen = segment.top_k(own_class, bags, self.proto_top)
        if targets.negative_class is not None:  # A negative bag says something of all its tiles.
            chosen |= labels == targets.negative_class
        log_mean = segment.log_mean_exp(own_class.where(chosen, -torch.inf), bags)
        return (segment.mean(chosen, bags).log() - log_mean).mean()

    def start_epoch(self, epoch: int) -> None:
        self.extremes.copy_(self.extremes_so_far)
        self.extremes_so_far.copy_(torch.tensor([torch.inf, -torch.inf]))
        if self.alternate:
            self.trains_bag_branch, self.trains_latent_branch = epoch % 2 == 0, epoch % 2 == 1

    def diagnostics(self, pooled: Pooled, bags: Bags) -> dict[str, Tensor]:
        """The share of tiles whose posterior is too sure to pass on much gradient."""
        saturated = pooled.extras["posterior"].amax(1) > _SATURATED
        return {"saturated_share": segment.mean(saturated, bags)}

    def prototype_names(self, classes: Sequence[str]) -> list[str]:
        return [f"{name} {number + 1}" for name in classes for number in range(self.k)]

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {"h": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], "k": [1, 3, 5, 10]}


class _BatchNorm(nn.BatchNorm1d):
    """Falls back on its running statistics for a lone tile, which has no variance."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias)


def _projector(width: int, norm: str) -> nn.Module:
    normalise = nn.LayerNorm if norm == "layer" else _BatchNorm
    return nn.Sequential(Linear(width, width), normalise(width))
