"""ARFL's and discrepancy weighting's sums, against logs, general solvers and the formulas."""

import numpy as np
import pytest
from conftest import assert_same_models
from helpers import assert_minimises, sources
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import lapfed
from lapfed.strategies.discrepancy import maths


class Blobs(lapfed.Data):
    name = "ten-blobs"

    def load(self):
        rng = np.random.default_rng(0)
        y = rng.integers(10, size=21_000)
        x = (rng.standard_normal((10, 12))[y] + rng.standard_normal((len(y), 12))).astype("f4")
        return lapfed.Dataset(x[1000:], y[1000:], x[:1000], y[:1000])


@given(sources, st.sampled_from([0, 2**-10, 0.1, 1, 8, 64, 512, 1e4]))
def test_discrepancy_weights_agree_with_a_general_solver(sources, penalty):
    gaps, sizes = map(np.array, zip(*sources, strict=True))
    assert_minimises(
        maths.discrepancy_weights(gaps, sizes, penalty),
        lambda alpha: 2 * alpha @ gaps + penalty * np.sqrt(np.sum(alpha**2 / sizes)),
    )


def test_discrepancy_weights_at_the_extremes():
    gaps, sizes = np.array([0.0, 0.3, 0.0]), np.array([10, 60, 30])
    assert maths.discrepancy_weights(gaps, sizes, 0) == pytest.approx([0.25, 0, 0.75])
    assert maths.discrepancy_weights(gaps, sizes, 1e9) == pytest.approx([0.1, 0.6, 0.3])


@pytest.mark.parametrize("flipped", [0, 0.3, 1])
def test_two_class_discrepancy_is_the_papers(flipped):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(500, 4)), np.ones(500)])
    y = (x[:, 0] + x[:, 1] > 0).astype(int)
    trusted, source = np.arange(200), np.arange(200, 500)
    y[source] ^= rng.random(300) < flipped

    inverted = np.concatenate([y[trusted], 1 - y[source]])
    row_weights = np.repeat([1 / 200, 1 / 300], [200, 300])
    fit = Ridge(1e-6, fit_intercept=False).fit(x, inverted, row_weights)
    wrong = (fit.predict(x) > 0.5) != inverted
    expected = abs(1 - wrong[trusted].mean() - wrong[source].mean())

    sides = [(x[rows], y[rows]) for rows in (trusted, source)]
    separator = maths.separator(*(maths.moments(*side, classes=2) for side in sides))
    ours = maths.discrepancy(*(maths.error_rates(separator, *side) for side in sides))
    assert ours == pytest.approx(expected)


def test_bound_terms_by_hand():
    terms = maths.bound_terms(
        np.array([0.5, 0.5]), np.array([0.2, 0]), np.array([50, 50]), 4 / np.e**2
    )
    assert terms == pytest.approx(
        {"bound_discrepancy": 0.2, "bound_sampling": 0.6, "effective_rows": 100}
    )


def test_both_discrepancy_strategies_drop_corrupt_sources_but_only_one_sees_rows(run):
    results = run(strategies=["discrepancy", "fed-discrepancy"], data__trusted=200)
    weights = results.sources.pivot(index="source", columns="strategy", values="weight")
    assert weights["discrepancy"].equals(weights["fed-discrepancy"])
    assert list(results.sources["flagged"]) == list(results.sources["corrupted"])
    assert weights["discrepancy"].sum() + results.runs["trusted_weight"][0] == pytest.approx(1)
    assert list(results.runs["disclosed"]) == ["rows", "models and statistics"]


@pytest.mark.parametrize(
    ("name", "count", "level"),
    [("class-remap", 4, 1.0), ("random-label", 1, 1.0), ("random-label", 4, 0.6)],
)
def test_the_chosen_penalty_drops_corrupt_sources_and_keeps_clean_ones(run, name, count, level):
    corruption = {"name": name, "sources": count, "level": level}
    results = run(
        strategies=["discrepancy"],
        seeds=[0, 1, 2],
        data=Blobs(trusted=500),
        partition={"sources": 10},
        training={"epochs": 1, "batch_size": 500},
        scenarios=[{"name": "clean"}, {"name": name, "corruptions": [corruption]}],
    )
    assert len(results.sources) == 60
    assert results.sources.query("corrupted")["weight"].max() < 0.01
    assert results.sources.query("not corrupted")["weight"].min() > 0.07


def test_discrepancy_without_penalty_is_trusted_only(run):
    alone = {"name": "discrepancy", "penalty": 0.0, "label": "trusted-only"}
    assert_same_models(run(strategies=[alone]), run(strategies=["trusted-only"]))
