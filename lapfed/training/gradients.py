"""Losses and scores, per row. Outputs are (members, outputs, rows), labels (members, rows)."""

from collections.abc import Callable

from torch import Tensor

from lapfed.interfaces.loss import Loss

from .losses import LabelSmoothing


def loss_and_gradient(loss: Loss, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The loss, or squared error for float labels, and its gradient at the outputs."""
    losses, gradient = _loss(loss, outputs, labels)
    return losses, gradient()


def corrected_loss_and_gradient(
    loss: Loss, outputs: Tensor, labels: Tensor, confusion: Tensor | None, ratio: Tensor | None
) -> tuple[Tensor, Tensor]:
    """As `loss_and_gradient`, through `LabelNoise.in_logs`."""
    outputs = outputs if ratio is None else outputs + ratio
    if confusion is None:
        return loss_and_gradient(loss, outputs, labels)
    p = outputs.softmax(1)
    joint = p * confusion.index_select(1, labels[0]).exp()
    chance = joint.sum(1, keepdim=True)
    values, slope = loss.of(chance.log().neg_())
    posterior = joint.div_(chance)
    if share := _smoothing(loss):
        chances = confusion.exp().T @ p  # of every label
        values = values.lerp(-chances.log().mean(1, keepdim=True), share)
        posterior.lerp_(p * (confusion.exp() @ chances.reciprocal()) / chances.shape[1], share)
    gradient = p.sub_(posterior)
    return values.squeeze(1), gradient if slope is None else gradient.mul_(slope)


def row_losses(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    return _loss(loss, outputs, labels)[0]


def differentiable_losses(loss: Loss, classes: int, outputs: Tensor, labels: Tensor) -> Tensor:
    """For autograd, from (rows, outputs). Labels may be (rows, classes) probabilities."""
    if not classes:
        return (outputs.float().reshape(labels.shape) - labels).square()
    every_nll = -outputs.float().log_softmax(1)
    nll = every_nll if labels.ndim == 2 else every_nll.gather(1, labels[:, None])
    values, slope = loss.of(nll.detach().clone())
    values = values + (nll - nll.detach()) * (1 if slope is None else slope)
    values = (values * labels).sum(1) if labels.ndim == 2 else values[:, 0]
    return values.lerp(every_nll.mean(1), share) if (share := _smoothing(loss)) else values


def _smoothing(loss: Loss) -> float:
    """The share of the loss that is taken over all labels alike."""
    return loss.smoothing if isinstance(loss, LabelSmoothing) else 0.0


def _loss(loss: Loss, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
    labels = labels.unsqueeze(1)
    if labels.is_floating_point():
        error = outputs - labels
        return error.square().squeeze(1), lambda: error.mul_(2)
    log_p = outputs.log_softmax(1)
    values, slope = loss.of(log_p.gather(1, labels).neg_())
    if share := _smoothing(loss):
        values = values.lerp(-log_p.mean(1, keepdim=True), share)

    def gradient() -> Tensor:
        of_nll = log_p.exp_().scatter_(1, labels, share - 1, reduce="add")
        if share:
            of_nll.sub_(share / outputs.shape[1])
        return of_nll if slope is None else of_nll.mul_(slope)

    return values.squeeze(1), gradient
