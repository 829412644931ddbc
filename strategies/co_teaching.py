"""Co-teaching (Han, Yao, Yu, Niu, Xu, Hu, Tsang and Sugiyama, 2018).

Two networks start from different weights. Each trains on the share 1 − R of a batch that has the
lowest loss under the other. R = τ·min(epoch/T, 1), and the first network is the one scored.
"""

from typing import Annotated

from pydantic import Field

from lapfed import Count, Mixed, State, TrainingSite


class CoTeaching(Mixed[State]):
    """Two networks choose each other's rows by small loss (Han et al.)."""

    name = "co-teaching"
    replaceable = True

    forget_rate: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """τ: ideally, the share of wrong labels."""
    ramp: Count = 10
    """T: the epochs over which R rises to τ."""

    def train(self, site: TrainingSite) -> None:
        peer = site.network("peer")
        forgotten = self.forget_rate * min(site.epoch / self.ramp, 1)
        for batch in site.batches():
            ours, theirs = (
                site.loss(model(batch.inputs), batch.labels) for model in (site.model, peer.model)
            )
            kept = max(1, round((1 - forgotten) * len(ours)))
            for optimizer, own, other in (
                (site.optimizer, ours, theirs),
                (peer.optimizer, theirs, ours),
            ):
                optimizer.zero_grad()
                own[other.argsort(stable=True)[:kept]].mean().backward()
                optimizer.step()
