"""The audit, on real annotators."""

import pandas as pd
import pytest
from conftest import real_data

import lapfed
from benchmarks.audits import crowds


@pytest.mark.parametrize("name", ["bluebird", "dog", "product", "web", "zencrowd"])
def test_labels_keep_up_with_the_majority_and_intervals_hold(name):
    folder = real_data("crowds")
    crowd = crowds.Crowd.read(folder, name)
    peer = pd.read_csv(folder / "peers.csv", index_col=["data", "method"]).loc[name, "MV"]
    assert crowds.majority_accuracy(crowd) == pytest.approx(peer["accuracy"], abs=1e-4)
    scores = crowds.classes(crowd)
    assert scores["accuracy"] > peer["accuracy"] - 0.02
    assert scores["rate error"] < 0.08 and scores["coverage"] >= 0.75
    assert scores["sure right"] > 0.9 and scores["left wrong"] < 0.8


def test_raters_of_valence_are_ranked_better_than_by_the_others_mean():
    scores = crowds.ratings(real_data("crowds"))
    assert scores["lapfed"] > 0.59 > scores["the other raters' mean"]


def test_a_keyword_rule_is_not_blamed_for_giving_one_label():
    crowd = crowds.Crowd.read(real_data("crowds"), "youtube-rules")
    sources = lapfed.audit(crowd.rows, item="item").sources.set_index("source")
    assert (sources["error_rate"] - crowd.true_rates(1)).abs().max() < 0.12
    assert not sources["reason"].str.contains("every row as").any()


@pytest.mark.parametrize("name", ["bluebird", "dog", "zencrowd"])
def test_the_truth_as_a_trusted_source_is_never_overruled(name):
    crowd = crowds.Crowd.read(real_data("crowds"), name)
    expert = crowd.truth.rename("label").reset_index().assign(source="expert")
    audit = lapfed.audit(pd.concat([crowd.rows, expert]), item="item", trusted="expert")
    assert "Trusted" not in audit.headline and "expert" not in set(audit.suspects["source"])
    assert crowd.are_right(audit).all()


def test_domains_of_reviews_are_blamed_only_for_wrong_labels():
    rows = pd.read_parquet(real_data("product-reviews.parquet"))
    rows = rows.sample(frac=1, random_state=0).groupby("domain").head(700).reset_index(drop=True)
    y, names = pd.factorize(rows["label"])
    is_flipped = (rows["domain"] == rows["domain"][0]) & (rows.index % 4 == 0)
    audit = lapfed.audit(rows.assign(label=names[y ^ is_flipped.to_numpy()]), "domain")
    assert audit.sources["verdict"].tolist() == ["bad-labels"] + ["ok"] * 4
    assert audit.sources["source"][0] == rows["domain"][0] and "text" in audit.review
    assert (audit.predict(rows)["prediction"] == rows["label"]).mean() > 0.85
