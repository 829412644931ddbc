"""The experiment's `[report]` section."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from lapfed.data.readers.named_columns import read_table
from lapfed.errors import InputError
from lapfed.plugins.settings import Settings, UserPath

LAST_ROUNDS = 10
NARROWEST_FIGURE, WIDEST_FIGURE = 2.5, 20


def assignments(values: dict[str, Any]) -> str:
    """Swept or tuned settings as a label, without the part of a key that is not needed."""

    def short(key: str) -> str:
        setting = key.rpartition(".")[2]
        return setting if sum(other.endswith(f".{setting}") for other in values) == 1 else key

    return ", ".join(f"{short(key)}={value}" for key, value in values.items())


class Report(Settings):
    title: str | None = None
    baseline: str | None = None
    """The strategy that the others are tested against; by default the first."""
    metric: str | None = None
    """A column of results.csv. By default accuracy, balanced if the classes are very unequal."""
    score: Literal["last", "last-10", "best-validation"] = "last"
    spread: Literal["sd", "interval"] = "sd"
    figure_width: Annotated[float, Field(ge=NARROWEST_FIGURE, le=WIDEST_FIGURE)] = 7.0
    """In inches. The type keeps its size."""
    published: UserPath | None = None
    """A CSV of scenario, strategy, mean, sd and runs, in percent, to set beside the results."""

    def read_published(self) -> list[Any]:
        if self.published is None:
            return []
        table = read_table(self.published, ["mean", "sd", "runs"], texts=["scenario", "strategy"])
        if table["mean"].isna().any() or table.duplicated(["scenario", "strategy"]).any():
            raise InputError(f"{self.published} must give one mean for each scenario and strategy")
        return list(json.loads(table.to_json(orient="records")))
