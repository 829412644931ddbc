"""The report's statistics, against hand-worked cases, scipy and scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from lapfed.report.detection_scores import auroc, score_trust
from lapfed.report.statistics import estimate, holm, paired_p

NAN = np.nan


def test_an_interval_by_hand():
    # The SD is 1, and t at 97.5% with 2 degrees of freedom is 4.3027.
    assert estimate(np.array([1, 2, NAN, 3])) == pytest.approx((2, 4.3027 / 3**0.5, 3), abs=1e-4)


def test_too_few_values_give_no_interval_and_no_test():
    assert estimate(np.array([0.5, NAN])) == pytest.approx((0.5, NAN, 1), nan_ok=True)
    assert estimate(np.array([NAN])) == pytest.approx((NAN, NAN, 0), nan_ok=True)
    assert np.isnan(paired_p(np.array([0.5, NAN])))


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_the_paired_test_agrees_with_scipy(seeds):
    ours, theirs = np.random.default_rng(seeds).normal(size=(2, seeds))
    expected = stats.ttest_rel(ours, theirs)
    mean, margin, _ = estimate(ours - theirs)
    assert paired_p(ours - theirs) == pytest.approx(expected.pvalue)
    assert (mean - margin, mean + margin) == pytest.approx(expected.confidence_interval())


def test_equal_differences_do_not_claim_certainty():
    assert paired_p(np.zeros(3)) == 1
    tied = np.array([0.6, 0.7, 0.8]) - np.array([0.5, 0.6, 0.7])
    assert paired_p(tied) == stats.binomtest(3, 3).pvalue


def test_holm_by_hand():
    # Sorted, 4 × 0.005, 3 × 0.01, 2 × 0.03, and then 0.04 is raised to keep the order.
    corrected = holm(np.array([0.01, NAN, 0.04, 0.03, 0.005]))
    assert corrected == pytest.approx([0.03, NAN, 0.06, 0.06, 0.02], nan_ok=True)
    assert holm(np.array([0.6, 0.9])).tolist() == [1, 1]


def test_auroc_agrees_with_sklearn_when_there_are_ties():
    rng = np.random.default_rng(0)
    trust, corrupt = rng.integers(5, size=200) / 4, rng.random(200) < 0.3
    assert auroc(trust, corrupt) == pytest.approx(roc_auc_score(corrupt, -trust))


def test_detection_by_hand():
    truth_and_flags = [
        (".xx...", "..FFF."),  # caught an epoch late, and cleared two epochs late
        (".xx...", ".FFFFF"),  # caught at once, and never cleared
        (".xx...", "F....."),  # missed: its flag came before its corruption
        ("......", ".....F"),  # a false alarm
        ("......", "..F..."),  # a false alarm that was withdrawn
    ]
    corrupt, flagged = (np.array([list(map(list, s)) for s in truth_and_flags]) != ".").transpose(
        1, 2, 0
    )
    # In the last corrupt epoch, of 3 × 2 pairs two are in order, three tie and one is reversed.
    expected = {"auroc": 3.5 / 6, "false_alarms": 1 / 2, "detected": 2 / 3, "delay": 1 / 2}
    expected |= {"recovered": 1 / 2, "recovery": 2}
    assert score_trust(np.where(flagged, 0.49, 0.5), corrupt) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("corrupt", "defined"), [(False, {"false_alarms": 0}), (True, {"detected": 0})]
)
def test_detection_with_one_kind_of_source(corrupt, defined):
    scores = score_trust(np.ones((3, 2)), np.full((3, 2), corrupt))
    assert {name: score for name, score in scores.items() if not np.isnan(score)} == defined
