"""The loss through a source's estimated mistakes (Patrini et al., 2017)."""

from torch import Tensor

from lapfed.utils.arrays import Array


def losses_through(outputs: Tensor, likelihood: Array, prior_ratio: Array) -> Tensor:
    """Each row's −log p(label), from the arrays that `RepairState.for_rows` gives."""
    log_p = (outputs + outputs.new_tensor(prior_ratio).log()).log_softmax(1)
    return -(log_p + outputs.new_tensor(likelihood).log()).logsumexp(1)
