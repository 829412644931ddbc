"""The LAP paper's Figures 1 and 2."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import norm

from lapfed.report import save_figure
from lapfed.simulations.illustrations import ILLUSTRATIONS, mean_distrust


@pytest.mark.parametrize("name", ["paper-figure1", "paper-figure2"])
def test_an_illustration_is_described_and_repeatable(name, tmp_path):
    draw = ILLUSTRATIONS[name]
    assert f"Figure {name[-1]}" in draw.__doc__.partition("\n")[0]
    first, second = (save_figure(draw(), tmp_path / folder, name) for folder in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


def test_distrust_drifts_only_when_the_shift_exceeds_the_strictness():
    distrust, depression = mean_distrust(np.array([0.0, 2.0]), np.array([1.0]), steps=2000)
    drift = 2 * norm.cdf(1) - 1
    assert distrust[:, 0] == pytest.approx([0, 2000 * drift], rel=0.02, abs=1)
    assert depression[:, 0] == pytest.approx([0, 1], abs=1e-3)


def test_listing_them_imports_nothing_heavy():
    script = (
        "import sys, lapfed.simulations.illustrations;"
        "print({'matplotlib', 'numpy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"
