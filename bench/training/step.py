"""What one training step minimises."""

from torch import Tensor

from milzoo.bags import Bags
from milzoo.model import Model
from milzoo.tasks import Task


def step_losses(model: Model, task: Task, bags: Bags, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The task's loss, and that plus the pooler's own losses. Both are sums over the bags."""
    logits, pooled, embedded = model(bags)
    total = bag_loss = task.loss(logits, truth)
    for own in model.pooler.losses(pooled, task.targets(truth, embedded)).values():
        total = total.add(own, alpha=len(bags))
    return bag_loss, total
