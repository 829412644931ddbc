"""The experiment's `[report]` section."""

import json
from typing import Any, Literal

from lapfed.data.readers.named_columns import read_table
from lapfed.errors import InputError
from lapfed.plugins.settings import Settings, UserPath


class Report(Settings):
    title: str | None = None
    baseline: str | None = None
    """The strategy that the others are tested against; by default the first."""
    metric: Literal["accuracy", "top5_accuracy"] = "accuracy"
    published: UserPath | None = None
    """A CSV of scenario, strategy, mean, sd and runs, in percent, to set beside the results."""

    def read_published(self) -> list[Any]:
        if self.published is None:
            return []
        table = read_table(self.published, ["mean", "sd", "runs"], texts=["scenario", "strategy"])
        if table["mean"].isna().any() or table.duplicated(["scenario", "strategy"]).any():
            raise InputError(f"{self.published} must give one mean for each scenario and strategy")
        return list(json.loads(table.to_json(orient="records")))
