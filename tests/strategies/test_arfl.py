"""ARFL's weights, against the authors' log and a general solver."""

import numpy as np
import pandas as pd
from conftest import ROOT
from helpers import assert_minimises, sources
from hypothesis import given
from hypothesis import strategies as st

from lapfed.strategies.arfl import arfl_weights


def test_arfl_replays_the_authors_log():
    for _, log in pd.read_csv(ROOT / "tests/data/arfl-trace.csv").groupby("round"):
        sizes = log["n_samples"].to_numpy()
        ours = arfl_weights(log["train_loss"].to_numpy(), sizes, sizes.sum())
        np.testing.assert_allclose(ours, log["logged_weight"], rtol=0, atol=1e-6)


@given(sources, st.floats(0.01, 10))
def test_arfl_agrees_with_a_general_solver(sources, multiple):
    losses, sizes = map(np.array, zip(*sources, strict=True))
    penalty = multiple * sizes.sum()
    assert_minimises(
        arfl_weights(5 * losses, sizes, penalty),
        lambda alpha: 5 * alpha @ losses + penalty / 2 * np.sum(alpha**2 / sizes),
    )
