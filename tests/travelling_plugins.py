"""Plug-ins that the engine tests copy elsewhere, so that no worker can import them."""

import os
import time
from pathlib import Path

import numpy as np
import torch
from flwr.serverapp.strategy import FedAvgM

import lapfed


class Reversed(lapfed.Corruption):
    name = "reversed"

    def labels(self, y, source):
        return source.classes - 1 - y


class Explodes(lapfed.Corruption):
    name = "explodes"

    def labels(self, y, source):
        raise RuntimeError("on purpose")


class Smoothed(lapfed.Federated):
    name = "smoothed"

    def init(self, federation):
        return lapfed.State(np.ones(len(federation.sizes)))

    def brief(self, state, round):
        return {source: {"by": np.array([0.1])} for source in round.sources.tolist()}

    def prepare(self, site):
        site.state["visits"] = site.reply["visits"] = site.state.get("visits", 0) + 1

    def objective(self, site, batch):
        smoothing = site.payload["by"].item()
        return torch.nn.functional.cross_entropy(
            batch.outputs, batch.labels, reduction="none", label_smoothing=smoothing
        )

    def collect(self, state, source, reply):
        state.weights[source] = reply["visits"] + source


class Mirror(lapfed.Transform):
    name = "mirror"

    def apply(self, x, rng):
        return x.flip(-1) if rng.random() < 0.5 else x


class Mutual(lapfed.Federated):
    """Its own loop, with a second network, tensors in its state, and a query in every round."""

    name = "mutual"

    def select(self, state, round):
        return [s for s, reply in round.query({}).items() if reply["first"] != round.epoch]

    def answer(self, rows, payload):
        return {"first": rows.y[0]}

    def train(self, site):
        local = site.network("local")
        site.state["noise"] = site.state.get("noise", 0) + torch.rand(site.classes)
        for batch in site.batches():
            outputs = site.model(batch.inputs) + local.model(batch.inputs) + site.state["noise"]
            site.loss(outputs, batch.labels).mean().backward()
            for optimizer in site.optimizer, local.optimizer:
                optimizer.step()
                optimizer.zero_grad()


class Shallow(lapfed.Model):
    name = "shallow"

    def build(self, shape, outputs):
        return torch.nn.Sequential(
            torch.nn.Flatten(), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, outputs)
        )


class Momentum(FedAvgM):
    pass


class Spoilt(lapfed.Corruption):
    name = "spoilt"

    def inputs(self, x, source):
        x[0], x[1] = np.nan, np.inf
        return x


class Garbled(lapfed.Corruption):
    name = "garbled"
    how: str = "nan"

    def update(self, update, attack):
        return {"nan": update * np.nan, "inf": update + np.inf, "short": update[1:]}.get(self.how)


class Hangs(lapfed.Corruption):
    name = "hangs"

    def labels(self, y, source):
        time.sleep(1000)


class Crashes(lapfed.Corruption):
    """Takes down every worker that it runs in."""

    name = "crashes"

    def labels(self, y, source):
        if os.environ.get("RAY_JOB_ID"):
            os._exit(1)
        return y


class Doomed(lapfed.Federated):
    """Round 3 uses up the file `lit` in `fuse`, and kills whom that names, or else its worker."""

    name = "doomed"
    fuse: str

    def init(self, federation):
        return lapfed.State(np.ones(len(federation.sizes)))

    def prepare(self, site):
        if (site.epoch, site.source) == (2, 1) and (lit := Path(self.fuse, "lit")).exists():
            victim = lit.read_text()
            lit.unlink()
            os.kill(os.getppid() if victim == "node" else int(victim or os.getpid()), 9)
            time.sleep(1000)
