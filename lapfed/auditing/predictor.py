"""An audit's model: stored as plain data with its preprocessing, and applied to new rows."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import ValidationError
from scipy.special import softmax

from lapfed.data.preprocess.encoding import Encoding
from lapfed.data.readers.read import read
from lapfed.errors import InputError
from lapfed.interfaces.model import Model
from lapfed.training.models import Conv, Linear, Mlp
from lapfed.utils import storage
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

from .tables import spelled

MODEL = "model.safetensors"
NETWORKS: dict[str, type[Model]] = {"linear": Linear, "mlp": Mlp, "conv": Conv}
NO_MODEL = "an audit of votes alone, or with your own probabilities, trains no model"


@dataclass(frozen=True)
class Predictor:
    """The folds' models, whose outputs are averaged."""

    encoding: Encoding
    network: Model
    models: Array
    classes: list[str]
    centre: float
    scale: float

    def as_tree(self) -> Tree:
        return vars(self) | {"encoding": vars(self.encoding), "network": self.network.model_dump()}

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (path := folder / MODEL).is_file():
            raise InputError(
                f"{folder} has no {MODEL}: {NO_MODEL}. The best labels are in labels.csv"
                if (folder / "labels.csv").exists()
                else f"{folder} holds no audit: it has no {MODEL}"
            )
        try:
            tree = storage.read_tree(path) or {}
            network = NETWORKS[tree["network"].pop("name")](**tree["network"])
            tree |= {"encoding": Encoding(**tree["encoding"]), "network": network}
            return cls(**tree)
        except (KeyError, TypeError, ValidationError):
            raise InputError(f"{path} is damaged, or is not an audit's model") from None

    def predict(self, data: Any, sheet: str | None = None) -> pd.DataFrame:
        """A row for each of the data's. It warns of what could not be used."""
        from .learners.network import outputs_of_each  # which imports torch

        records = read(data, self.encoding.layout(sheet))
        parts, notes = self.encoding.parts_of_new(records)
        totals = []
        for x in parts:
            each = outputs_of_each(self.network, self.models, x, len(self.classes))
            totals.append(sum(softmax(o, axis=1) if self.classes else o for o in each))
        mean = np.concatenate(totals).astype(np.float64) / len(self.models)
        if self.classes:
            best = spelled(mean.argmax(axis=1), self.classes)
            table = pd.DataFrame({"prediction": best, "confidence": mean.max(axis=1).round(4)})
        else:
            table = pd.DataFrame({"prediction": mean[:, 0] * self.scale + self.centre})
        if records.broken is not None and records.broken.any():
            table = table.convert_dtypes().mask(pd.Series(records.broken), axis=0)
            notes.append(f"No prediction for {records.broken.sum():,} rows that cannot be read.")
        if records.arrays is not None and "file" in records.table:
            table["file"] = records.table["file"]
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return table.set_axis(data.index) if isinstance(data, pd.DataFrame) else table
