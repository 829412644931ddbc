"""FedProx (Li, Sahu, Zaheer, Sanjabi, Talwalkar and Smith, 2020).

Each source minimises its loss plus (μ/2)·‖w − w_global‖², and the models are averaged by rows.
"""

from pydantic import NonNegativeFloat

from lapfed import Federated, State, TrainingSite


class FedProx(Federated[State]):
    """FedAvg with a pull towards the global model during local training (Li et al.)."""

    name = "fedprox"
    replaceable = True

    mu: NonNegativeFloat = 0.01

    def train(self, site: TrainingSite) -> None:
        train_near_start(site, self.mu)


def train_near_start(site: TrainingSite, mu: float) -> None:
    starts = {weight: weight.detach().clone() for weight in site.model.parameters()}
    for batch in site.batches():
        site.optimizer.zero_grad()
        site.loss(site.model(batch.inputs), batch.labels).mean().backward()
        for weight, start in starts.items():
            if weight.grad is not None:
                weight.grad.add_(weight.detach() - start, alpha=mu)
        site.optimizer.step()
