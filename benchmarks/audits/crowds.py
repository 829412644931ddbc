"""Score `lapfed.audit` on real annotators, beside the peers in the folder's peers.csv."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import lapfed

ONE_LABEL = "polarity", "weather-amt", "labelme"
LEAST_CHECKABLE, LEAST_RANKED = 20, 5
DRAWS = 5


@dataclass
class Crowd:
    rows: pd.DataFrame
    truth: pd.Series
    """By item, where it is known."""

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        truth = pd.read_csv(folder / f"{name}-truth.csv", index_col="item")["truth"]
        return cls(pd.read_parquet(folder / f"{name}.parquet"), truth.dropna())

    def by_source(self, values: pd.Series, least: int = 1) -> pd.Series:
        """The mean over the votes on items with a known truth, where a source has enough."""
        known = self.rows["item"].isin(self.truth.index)
        found = values[known].groupby(self.rows["source"].astype(str)).agg(["mean", "size"])
        return found["mean"][found["size"] >= least]

    def true_rates(self, least: int) -> pd.Series:
        return self.by_source(self.rows["label"] != self.rows["item"].map(self.truth), least)

    def are_right(self, audit: lapfed.Audit) -> pd.Series:
        return audit.labels.set_index("item")["label"][self.truth.index] == self.truth


def majority_accuracy(crowd: Crowd) -> float:
    """Ties are shared. It equals the MV rows of peers.csv, which checks the scoring."""
    tally = pd.crosstab(crowd.rows["item"], crowd.rows["label"]).loc[crowd.truth.index]
    is_top = tally.eq(tally.max(axis=1), axis=0).to_numpy()
    is_true = tally.columns.to_numpy() == crowd.truth.to_numpy()[:, None]
    return float(((is_top & is_true).sum(axis=1) / is_top.sum(axis=1)).mean())


def classes(crowd: Crowd) -> dict[str, float]:
    """For `left wrong`, an expert fills in the top tenth of the review, among the known items."""
    start = time.process_time()
    audit = lapfed.audit(crowd.rows, item="item")
    seconds = time.process_time() - start
    true, is_right = crowd.true_rates(LEAST_CHECKABLE), crowd.are_right(audit)
    found = audit.sources.set_index("source").loc[true.index]
    is_sure = audit.labels.set_index("item")["confidence"][is_right.index] > 0.95
    review = audit.review[audit.review["item"].isin(crowd.truth.index)].head(len(is_right) // 10)
    gold = review.assign(label=review["item"].map(crowd.truth))
    after = crowd.are_right(lapfed.audit(crowd.rows, item="item", gold=gold))
    return {
        "accuracy": is_right.mean(),
        "rate error": (found["error_rate"] - true).abs().mean(),
        "coverage": true.between(found["low"] - 1e-4, found["high"] + 1e-4).mean(),
        "width": (found["high"] - found["low"]).mean(),
        "sure": is_sure.sum(),
        "sure right": is_right[is_sure].mean(),
        "left wrong": (~after).sum() / (~is_right).sum(),
        "spearman": spearmanr(found["error_rate"], true).statistic,
        "seconds": seconds,
    }


def table(folder: Path) -> pd.DataFrame:
    peers = pd.read_csv(folder / "peers.csv").query("not method.str.startswith('lapfed')")
    rows = {}
    for name, own in peers.groupby("data"):
        crowd = Crowd.read(folder, str(name))
        rows[name] = classes(crowd) | {
            "majority": majority_accuracy(crowd),
            "best accuracy": own["accuracy"].max(),
            "best rate error": own["mae"].min(),
        }
    found = pd.DataFrame(rows).T
    mean = found.mean()
    # trec's true rates come from a few of each source's votes, and the intervals are for all.
    mean[["coverage", "width"]] = found.drop("trec", errors="ignore")[["coverage", "width"]].mean()
    mean["sure right"] = (found["sure"] * found["sure right"]).sum() / found["sure"].sum()
    found.loc["all"] = mean
    return found


def ratings(folder: Path) -> pd.Series:
    """Rank correlations with each rater's true mean squared error."""
    crowd = Crowd.read(folder, "valence")
    rows, audit = crowd.rows, lapfed.audit(crowd.rows, item="item")
    by_item = rows.groupby("item")["label"]
    others = (by_item.transform("sum") - rows["label"]) / (by_item.transform("size") - 1)
    true = crowd.by_source((rows["label"] - rows["item"].map(crowd.truth)) ** 2)
    scores = {
        "lapfed": audit.sources.set_index("source")["error_rate"][true.index],
        "the other raters' mean": crowd.by_source((rows["label"] - others) ** 2),
    }
    return pd.Series({name: spearmanr(score, true).statistic for name, score in scores.items()})


def one_label(folder: Path) -> pd.DataFrame:
    """With one random label of each item: rank correlations of the sources, and the labels."""
    from . import rivals  # which needs cleanlab

    draws = {}
    for name in ONE_LABEL:
        whole = Crowd.read(folder, name)
        for seed in range(DRAWS):
            rows = whole.rows.sample(frac=1, random_state=seed).drop_duplicates("item")
            crowd = Crowd(rows.reset_index(drop=True), whole.truth)
            audit, true = lapfed.audit(rows.drop(columns="item")), crowd.true_rates(LEAST_RANKED)
            found = audit.sources.set_index("source").loc[true.index]
            quality = crowd.by_source(pd.Series(rivals.label_quality(crowd.rows)))[true.index]
            truth = crowd.rows["item"].map(crowd.truth)
            draws[name, seed] = {
                "lapfed": spearmanr(found["error_rate"], true).statistic,
                "cleanlab": spearmanr(-quality, true).statistic,
                "given right": np.mean(crowd.rows["label"] == truth),
                "best right": np.mean(audit.labels["label"] == truth),
                "confidence": audit.labels["confidence"].mean(),
            }
    return pd.DataFrame(draws).T.groupby(level=0).mean()


def reviews(path: Path, seed: int) -> pd.DataFrame:
    """Five domains of product reviews: as they are, and with 25% of one's labels flipped."""
    rows, rng = pd.read_parquet(path), np.random.default_rng(seed)
    y, names = pd.factorize(rows["label"])
    found = {}
    for domain in ("none", *sorted(rows["domain"].unique())):
        is_flipped = (rows["domain"] == domain).to_numpy() & (rng.random(len(y)) < 0.25)
        sources = lapfed.audit(rows.assign(label=names[y ^ is_flipped]), "domain").sources
        cells = sources["verdict"] + sources["error_rate"].map(" {:.0%}".format)
        found[domain] = cells.set_axis(sources["source"]).sort_index()
    return pd.DataFrame(found).T.rename_axis("flipped")
