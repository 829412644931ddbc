"""The scores that every run gets, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from lapfed.harness.evaluation import standard_scores
from lapfed.training.metrics import auroc


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize(("classes", "present"), [(2, 2), (3, 3), (40, 40), (7, 5)])
def test_standard_scores_agree_with_scikit_learn(classes, present):
    rng = np.random.default_rng(classes)
    labels = rng.choice(present, 2000, p=rng.dirichlet(np.full(present, 5)))
    outputs = rng.normal(size=(3, classes, 2000)).astype(np.float32)
    outputs[:, labels, np.arange(2000)] += np.array([[0], [1], [3]], np.float32)
    ours = standard_scores(outputs, labels)
    for member, own in enumerate(outputs):
        predicted, p = own.argmax(0), torch.tensor(own).softmax(0).numpy()
        areas = [metrics.roc_auc_score(labels == k, p[k]) for k in range(present)]
        expected = {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
            "auroc": np.mean(areas),
        }
        if classes > 5:
            top5 = metrics.top_k_accuracy_score(labels, own.T, k=5, labels=range(classes))
            expected["top5_accuracy"] = top5
        assert {name: ours[name][member] for name in ours} == pytest.approx(expected, abs=1e-6)


def test_auroc_counts_ties_half():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=100_000)
    p = np.round(np.clip(rng.normal(0.4 + 0.2 * labels, 0.3), 0, 1), 1).astype(np.float32)
    both = np.stack([1 - p, p])[None]
    assert auroc(both, labels) == pytest.approx([metrics.roc_auc_score(labels, p)], abs=1e-12)
    assert np.isnan(auroc(both, np.ones_like(labels)))


def test_a_model_that_says_nothing_gets_no_credit():
    outputs = np.stack([np.zeros((3, 6)), np.full((3, 6), np.nan)]).astype(np.float32)
    scores = standard_scores(outputs, np.arange(6) % 3)
    assert not np.any([scores[name] for name in ("accuracy", "balanced_accuracy", "macro_f1")])
    assert scores["auroc"] == pytest.approx([0.5, np.nan], nan_ok=True)
