"""Data with known faults, dealt out to 30 sources."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from sklearn.datasets import make_classification

from lapfed import Array
from lapfed.data.builtin.datasets import Digits, FashionMnist

SOURCES, CARELESS, NOISY_INPUTS = 30, 8, 3
LAYOUTS = "even", "largest", "skew", "sharp-skew"
ALPHAS = {"skew": 0.3, "sharp-skew": 0.1}


@dataclass
class World:
    x: Array
    truth: Array
    y: Array
    source: Array
    noisy_inputs: Array
    item: Array | None = None

    @property
    def columns(self) -> dict[str, Array]:
        items = {} if self.item is None else {"item": self.item}
        return {"x": self.x, "label": self.y, "source": self.source} | items

    @property
    def error_rates(self) -> Array:
        return np.bincount(self.source, self.y != self.truth) / np.bincount(self.source)


@cache
def rows(data: str, seed: int) -> tuple[Array, Array]:
    if data == "table":
        x, y = make_classification(
            15_000, 20, n_informative=10, n_classes=4, flip_y=0, random_state=seed
        )
        return x.astype(np.float32), y
    if data == "digits":
        loaded = Digits().load()
        x = np.concatenate([loaded.x_train, loaded.x_test]).reshape(-1, 64)
        return x, np.concatenate([loaded.y_train, loaded.y_test])
    loaded = FashionMnist().load()
    return loaded.x_train[:15_000] / np.float32(255), loaded.y_train[:15_000]


def deal(truth: Array, layout: str, rng: np.random.Generator) -> Array:
    """Sources 0 to 7, which will be the careless ones, hold 74% of the rows if `largest`."""
    shares = np.ones((truth.max() + 1, SOURCES))
    if layout in ALPHAS:
        shares = rng.dirichlet(np.full(len(shares), ALPHAS[layout]), SOURCES).T + 1e-3
    if layout == "largest":
        shares[:, :CARELESS] = 8
    source = np.zeros(len(truth), int)
    for label, own in enumerate(shares):
        source[truth == label] = rng.choice(SOURCES, np.sum(truth == label), p=own / own.sum())
    return source


def mislabel(truth: Array, source: Array, rates: Array, rng: np.random.Generator) -> Array:
    """Even sources err at random, and odd ones give the next class."""
    classes = truth.max() + 1
    shifts = np.where(source % 2, 1, rng.integers(1, classes, len(truth)))
    return np.where(rng.random(len(truth)) < rates[source], (truth + shifts) % classes, truth)


def careless_rates(layout: str, rng: np.random.Generator) -> Array:
    return rng.uniform(0.22, 0.25 if layout == "sharp-skew" else 0.6, CARELESS)


def with_faults(data: str, layout: str, seed: int) -> World:
    (x, truth), rng = rows(data, seed), np.random.default_rng(seed)
    source, rates = deal(truth, layout, rng), np.zeros(SOURCES)
    rates[:CARELESS] = careless_rates(layout, rng)
    noisy = np.arange(SOURCES) >= SOURCES - NOISY_INPUTS
    noise = rng.standard_normal(x.shape, np.float32) * 1.5 * x.std(axis=0).mean()
    noise[~noisy[source]] = 0
    return World(x + noise, truth, mislabel(truth, source, rates, rng), source, noisy)


def with_items(data: str, layout: str, seed: int) -> World:
    """Each item is labelled by up to three sources, and the careful ones err too."""
    (x, truth), rng = rows(data, seed), np.random.default_rng(seed)
    item = np.tile(np.arange(min(len(truth), 4000)), 3)
    source, rates = deal(truth[item], layout, rng), rng.uniform(0.02, 0.08, SOURCES)
    _, once = np.unique(item * SOURCES + source, return_index=True)
    item, source = item[once], source[once]
    rates[:CARELESS] = careless_rates(layout, rng)
    y = mislabel(truth[item], source, rates, rng)
    return World(x[item], truth[item], y, source, np.zeros(SOURCES, bool), item)


def all_clean(seed: int) -> World:
    """In turn: a skewed class mix; a prevalence of 1–30%; the same, by each source's base rate."""
    rng = np.random.default_rng(seed)
    sizes = np.geomspace(20, 20_000, 10).astype(int)
    source = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.standard_normal((len(source), 10), np.float32)
    prevalence = rng.permutation(np.geomspace(0.01, 0.3, len(sizes)))[source]
    separation = rng.uniform(1, 4)
    if seed % 3 == 0:
        mixes = rng.dirichlet(np.full(5, 0.3), len(sizes))[source]
        y = (rng.random((len(source), 1)) > mixes.cumsum(axis=1)[:, :-1]).sum(axis=1)
        x[np.arange(len(y)), y] += separation
    elif seed % 3 == 1:
        y = (rng.random(len(source)) < prevalence).astype(int)
        x[:, :4] += y[:, None] * separation / 2
    else:
        risk = x[:, :4].sum(axis=1) * separation / 2 + rng.logistic(size=len(source))
        y = (risk > np.sort(risk)[(len(risk) * (1 - prevalence)).astype(int)]).astype(int)
    return World(x, y, y, source, np.zeros(len(sizes), bool))
