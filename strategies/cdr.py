"""CDR, or robust early learning (Xia, Liu, Han, Gong, Wang, Ge and Chang, 2021).

Among all weight matrices and kernels, the share 1 − τ with the largest |gradient · weight| is
critical. Those gradients are scaled by 1 − τ. The others become 0, which leaves weight decay.
"""

from typing import Annotated

from pydantic import Field

from lapfed import Pooled, State, TrainingSite


class Cdr(Pooled[State]):
    """Update only the weights that matter most to each batch (Xia et al.)."""

    name = "cdr"
    replaceable = True

    noise_rate: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """τ: ideally, the share of wrong labels."""

    def train(self, site: TrainingSite) -> None:
        import torch

        matrices = [weight for weight in site.model.parameters() if weight.ndim > 1]
        for batch in site.batches():
            site.optimizer.zero_grad()
            site.loss(site.model(batch.inputs), batch.labels).mean().backward()
            scored = [(w.grad, (w.grad * w.detach()).abs()) for w in matrices if w.grad is not None]
            if scored:
                scores = torch.cat([score.flatten() for _, score in scored])
                least = scores.kthvalue(int(self.noise_rate * len(scores)) + 1).values
                for gradient, score in scored:
                    gradient.mul_((score >= least) * (1 - self.noise_rate))
            site.optimizer.step()
