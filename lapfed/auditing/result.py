"""What an audit found."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from lapfed.errors import InputError
from lapfed.utils.arrays import Array

from .predictor import NO_MODEL, Predictor
from .wording import percent


@dataclass(frozen=True, repr=False, kw_only=True)
class Audit:
    sources: pd.DataFrame
    """As in sources.csv: the worst first."""
    labels: pd.DataFrame
    """As in labels.csv: each item's best label, and the chance that it is right."""
    review: pd.DataFrame
    """As in review.csv: the items that are most worth an expert's time come first."""
    suspects: pd.DataFrame
    """As in suspects.csv. The index is the row's position in the data, from 0."""
    columns: pd.DataFrame
    """Each column that is unusual at a source."""
    confusions: dict[str, pd.DataFrame]
    """For the worst sources: how many rows of each true class got each label."""
    changes: pd.DataFrame
    """When a source was bad. `since` or `until` is missing where the period has no such end."""
    timeline: pd.DataFrame
    """Each source's error rate over time."""
    comparison: pd.DataFrame
    """Held-out scores of pooling, repairing and dropping. The first is the saved model."""
    label_mix: pd.DataFrame
    classes: list[str]
    """Empty for regression."""
    unclear: list[str]
    """The sources that could be neither blamed nor cleared."""
    headline: str
    advice: str
    """Whom to drop or retrain first."""
    recommendation: str
    """Of the model."""
    assumption: str
    notes: list[str]
    """Such as on rows and columns that were left out."""
    text_columns: list[str]
    """Those of `suspects` that hold a row's text."""
    images: dict[int, Array]
    """Of the first suspects, by their index."""
    predictor: Predictor | None
    title: str = ""
    folder: Path | None = None

    def predict(self, data: Any, *, sheet: str | None = None) -> pd.DataFrame:
        if self.predictor is None:
            raise InputError(f"{NO_MODEL}; its best labels are in `labels`")
        return self.predictor.predict(data, sheet)

    def rate_text(self, source: str) -> str:
        """A source's error rate, unless its interval is too wide for that to mean anything."""
        rate, low, high = self._rates[source]
        return "cannot tell" if not low and high > 0.5 else percent(rate)

    @cached_property
    def _rates(self) -> dict[str, list[float]]:
        rates = self.sources[["error_rate", "low", "high"]].to_numpy().tolist()
        return dict(zip(self.sources["source"], rates, strict=True))

    def __repr__(self) -> str:
        lines = self.sources.to_string(index=False), self.headline, self.advice, self.recommendation
        return "\n".join(filter(None, lines))
