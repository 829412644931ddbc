"""Losses and scores, per row. Outputs are (members, outputs, rows), labels (members, rows)."""

from collections.abc import Callable

from torch import Tensor

from lapfed.interfaces.loss import Loss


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
    gradient = p.sub_(joint.div_(chance))
    return values.squeeze(1), gradient if slope is None else gradient.mul_(slope)


def row_losses(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    return _loss(loss, outputs, labels)[0]


def _loss(loss: Loss, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
    labels = labels.unsqueeze(1)
    if labels.is_floating_point():
        error = outputs - labels
        return error.square().squeeze(1), lambda: error.mul_(2)
    log_p = outputs.log_softmax(1)
    values, slope = loss.of(log_p.gather(1, labels).neg_())

    def gradient() -> Tensor:
        of_nll = log_p.exp_().scatter_(1, labels, -1.0, reduce="add")
        return of_nll if slope is None else of_nll.mul_(slope)

    return values.squeeze(1), gradient
