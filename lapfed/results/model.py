"""Rebuild a run's final model from its record."""

import torch
from torch import nn

from lapfed.errors import InputError
from lapfed.interfaces.model import Model
from lapfed.plugins import loading
from lapfed.training.architecture import Architecture
from lapfed.training.settings import Training
from lapfed.utils.trees import Tree


def final_module(record: Tree, seed: int, model: Model | None) -> nn.Module:
    """No code is imported on a results folder's word, so a user's model must be loaded already."""
    if record["status"] != "ok":
        raise InputError(f"this run has no model: {record['error']}")
    if (built := record.get("architecture")) is None:
        raise InputError("this run was stored without its architecture; `record` has its weights")
    if model is None and built["model"]["name"] not in loading.registered()[Model.kind]:
        raise InputError(f"import the file that defines the model {built['model']['name']!r} first")
    training = Training.model_validate(built["training"])
    given = Model.parse(model or built["model"]), training, tuple(built["shape"]), built["classes"]
    module = Architecture.of(*given).module(seed)
    weights = {name: torch.tensor(values) for name, values in record["model"].items()}
    module.load_state_dict(module.state_dict() | weights)
    return module.eval()
