"""What an audit found, and the sentences that sum it up."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lapfed.utils.arrays import Array

from .audit_data import AuditData
from .pipeline import AuditFindings
from .predictor import Predictor
from .wording import listing

METHODS = {
    "pool": "pooling all sources",
    "repair": "repairing the bad sources",
    "drop": "dropping the bad sources",
}


@dataclass(frozen=True, repr=False)
class Audit:
    sources: pd.DataFrame
    """As in sources.csv: the worst first."""
    columns: pd.DataFrame
    """Each column that is unusual at a source."""
    suspects: pd.DataFrame
    """As in suspects.csv. The index is the row's position in the data, from 0."""
    comparison: pd.DataFrame
    """Held-out scores of pooling, repairing and dropping. The first is the saved model."""
    label_mix: pd.DataFrame
    assumption: str
    notes: list[str]
    """Such as on rows and columns that were left out."""
    predictor: Predictor
    title: str = ""
    folder: Path | None = None

    def predict(self, data: Any, *, sheet: str | None = None) -> pd.DataFrame:
        return self.predictor.predict(data, sheet)

    @property
    def headline(self) -> str:
        names = self.sources.groupby("verdict")["source"].agg(list).to_dict()
        sentences = [
            f"{wording}: {listing(names[verdict])}."
            for verdict, wording in (
                ("bad-labels", "Bad labels"),
                ("different-inputs", "Different inputs"),
                ("too-few-rows", "Too few rows to judge"),
            )
            if verdict in names
        ]
        cleared = self.sources[self.sources["verdict"] == "ok"]
        if len(doubted := cleared[cleared["reason"].str.startswith("trusted, yet")]):
            sentences.insert(0, f"Trusted, yet looks bad: {listing(list(doubted['source']))}.")
        elif len(cleared) and cleared["high"].min() > 0.4 and "bad-labels" not in names:
            sentences.insert(
                0,
                "The labels could not be checked: the inputs say too little about them. If "
                "several sources labelled the same things, name that column with --item.",
            )
        elif "bad-labels" not in names:
            is_plain = "different-inputs" not in names
            sentences.insert(0, "No source looks bad." if is_plain else "No bad labels were found.")
        return " ".join(sentences)

    @property
    def recommendation(self) -> str:
        metric, scores = "accuracy" if self.predictor.classes else "R²", self.comparison.iloc[:, 0]
        shown = {m: f"{s:.1%}" if self.predictor.classes else f"{s:.3f}" for m, s in scores.items()}
        best, *rivals = scores.index
        against = listing([f"{shown[m]} from {METHODS[m].split()[0]}" for m in rivals] or [""])
        ending = f", against {against}" if rivals else ""
        first, extras = self.comparison.iloc[0], []
        if "by_guessing" in first:
            extras.append(f" Always guessing the commonest label gives {first['by_guessing']:.1%}.")
        if "auc" in first:
            extras.append(f" The model's AUC is {first['auc']:.2f}.")
        chosen = f"The model comes from {METHODS[best]}: held-out {metric} {shown[best]}{ending}."
        return chosen + "".join(extras)

    def __repr__(self) -> str:
        return "\n".join([self.sources.to_string(index=False), self.headline, self.recommendation])


def assumption(case: AuditData, found: AuditFindings) -> str:
    """What the error rates mean."""
    labels, sentences = found.labels, []
    if labels.by_agreement.any():
        sentences.append(
            "Where sources labelled the same items, the error rate counts all wrong labels, on the "
            "assumption that sources err independently."
        )
    if not labels.by_agreement.all():
        best = "trusted sources and those as good" if case.trusted.any() else "best sources"
        members = listing(
            [case.names[source] for source in np.flatnonzero(labels.reference)], most=4
        )
        sentences.append(
            f"{'Elsewhere it is' if sentences else 'Error rates are'} the excess over the {best} "
            f"({members}): mistakes that all sources make cannot be told from hard cases."
        )
    if not case.trusted.any():
        sentences.append(
            "The audit assumes that most rows do not share one mistake. If they might, name a "
            "source that you trust with --trusted."
        )
    return " ".join(sentences)


def label_notes(case: AuditData) -> list[str]:
    """No fault, but worth a question if it is rare: a source may use another scale or spelling."""
    notes, counts = [], case.label_counts
    for name, own, only in zip(case.names, counts, case.own_labels, strict=True):
        unused = np.flatnonzero(own == 0)
        if counts.sum(axis=0)[unused].sum() / len(case.y) * own.sum() > 10:
            notes.append(f"{name} never uses {_labels(case, unused)}.")
        if len(only):
            notes.append(f"Only {name} uses {_labels(case, only)}, which cannot be checked.")
    return notes if len(notes) <= 3 else []


def _labels(case: AuditData, labels: Array) -> str:
    return f"the label{'s' * (len(labels) > 1)} {listing([case.classes[at] for at in labels])}"
