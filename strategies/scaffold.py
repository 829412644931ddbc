"""SCAFFOLD (Karimireddy, Kale, Mohri, Reddi, Stich and Suresh, 2020).

Source i steps along g − cᵢ + c, where its control variate cᵢ estimates its own gradient, and c is
the mean of all cᵢ by rows. The new cᵢ is the mean of the round's g. With plain SGD that is the
paper's option II, cᵢ − c + (x − yᵢ)/(K·η), and it stays a gradient under any other optimiser.
"""

from dataclasses import dataclass

from lapfed import Array, Federated, Federation, Round, State, TrainingSite, Tree


@dataclass
class ScaffoldState(State):
    control: dict[str, Array]
    """c, by the name of the weight; empty while it is 0."""


class Scaffold(Federated[ScaffoldState]):
    """Correct each source's drift on non-IID data by control variates (Karimireddy et al.)."""

    name = "scaffold"
    replaceable = True

    def init(self, federation: Federation) -> ScaffoldState:
        return ScaffoldState(federation.sizes / federation.sizes.sum(), {})

    def brief(self, state: ScaffoldState, round: Round) -> dict[int, Tree]:
        return dict.fromkeys(round.sources.tolist(), state.control)

    def train(self, site: TrainingSite) -> None:
        weights = {name: w for name, w in site.model.named_parameters() if w.requires_grad}
        old = {name: site.state.get(name, 0.0) for name in weights}
        shifts = {n: w.new_tensor(site.payload.get(n, 0.0)) - old[n] for n, w in weights.items()}
        sums, steps = {name: w.new_zeros(w.shape) for name, w in weights.items()}, 0
        for batch in site.batches():
            site.optimizer.zero_grad()
            site.loss(site.model(batch.inputs), batch.labels).mean().backward()
            for name, weight in weights.items():
                if weight.grad is not None:
                    sums[name] += weight.grad
                    weight.grad += shifts[name]
            site.optimizer.step()
            steps += 1
        site.state = {name: total / steps for name, total in sums.items()}
        site.reply = {name: site.state[name] - old[name] for name in weights}

    def collect(self, state: ScaffoldState, source: int, reply: Tree) -> None:
        share = float(state.weights[source])
        state.control = {n: state.control.get(n, 0) + share * step for n, step in reply.items()}
