"""Encode the inputs, and choose the learner that suits them."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lapfed.auditing.audit_data import AuditData, input_sketch
from lapfed.auditing.inputs.ablation import Ablation
from lapfed.auditing.inputs.column_shift import summaries
from lapfed.auditing.pipeline import Evidence
from lapfed.data.preprocess.embedding import embedding_on
from lapfed.data.preprocess.encoding import Encoding
from lapfed.data.preprocess.leakage import Screened
from lapfed.data.preprocess.roles import Labelled
from lapfed.errors import InputError
from lapfed.interfaces.dataset import Inputs
from lapfed.interfaces.model import Model
from lapfed.training.models import Conv, Linear, Mlp
from lapfed.utils.arrays import Array
from lapfed.utils.devices import choose_device

from .base import Learner
from .folds import find_copies, joined

MODELS = "auto", "linear", "mlp", "conv", "pretrained"
SMALLEST_PHOTO = 18
MANY_INPUTS, ITEMS_FOR_EACH = 200, 10
"""A network needs this many items for each of so many inputs."""


@dataclass(frozen=True)
class Prepared:
    data: AuditData
    evidence: Evidence
    encoding: Encoding | None = None
    model: Model | None = None
    """None if there is nothing to learn from, or the user brought a model's outputs."""
    text_columns: list[str] = field(default_factory=list)
    are_raw_photos: bool = False
    notes: list[str] = field(default_factory=list)


def prepare(
    labelled: Labelled,
    data: AuditData,
    screened: Screened,
    outputs: Array | None,
    model: str,
    device: str,
    remarks: list[str],
) -> Prepared:
    """`remarks` may say why there is nothing to judge by."""
    arrays, columns = labelled.records.arrays, {n: labelled.columns[n] for n in screened.usable}
    if arrays is None and not columns:
        if outputs is None and not (data.is_shared | data.is_gold).any():
            raise InputError(
                " ".join(["no column is left to learn from.", *screened.notes, *remarks])
            )
        return Prepared(data, Evidence({}, outputs=outputs))
    if arrays is not None:
        encoding = Encoding.of_arrays(arrays, model == "pretrained", labelled.records.column)
        texts, compared = [], summaries(arrays)
    elif model == "conv":
        raise InputError("the model conv needs images, and this data is a table")
    else:
        encoding = Encoding.of_columns(columns, pretrained=model == "pretrained")
        texts = list(encoding.texts)
        compared = {name: values for name, values in columns.items() if name not in texts}
    with embedding_on(device):
        x = encoding.of(columns, arrays, len(data.y))

    groups = joined(data.groups, find_copies(x, data.y if data.classes else None))
    notes, sizes = [], np.bincount(groups)
    if (copies := data.groups.max() - groups.max()) > len(x) / 100:
        notes.append(
            f"{copies:,} {'rows' if len(data.gold) == len(x) else 'items'} are copies or "
            f"near-duplicates of others, so each is kept in one fold with them, in groups of up to "
            f"{sizes.max():,}. If a column says which rows belong together, name it with --group; "
            "if they are one thing labelled several times, with --item."
        )
    # Sources of text differ in their topics as a rule, which is no fault and excuses none.
    data = replace(data, groups=groups, sketches=data.sketches if texts else input_sketch(x))
    if outputs is not None:
        return Prepared(data, Evidence(compared, outputs=outputs), text_columns=texts, notes=notes)

    is_photo = x.ndim == 4 and x.shape[1] > 1 and min(x.shape[2:]) >= SMALLEST_PHOTO
    is_wide = x.ndim == 2 and x.shape[1] > max(MANY_INPUTS, len(sizes) / ITEMS_FOR_EACH)
    network: Model = Mlp(hidden=(128, 64), dropout=0.1)
    if model == "conv" or (model == "auto" and is_photo):
        network = Conv(init="he")  # on small grey images it is no better, and far slower
    elif model == "linear" or (model != "mlp" and (texts or is_wide)):
        network = Linear()
    learner = _learner(network, x, data, device)
    ablation = Ablation(learner, len(columns), partial(_with_gaps, encoding, labelled))
    evidence = Evidence(compared, learner, ablation if arrays is None and not texts else None)
    return Prepared(data, evidence, encoding, network, texts, is_photo, notes)


def _learner(model: Model, x: Array, data: AuditData, device: str) -> Learner:
    """Each imports what is slow to import."""
    if isinstance(model, Linear):
        from .linear import LinearLearner

        floats = Inputs(x, np.arange(len(x))).floats() if x.dtype == np.uint8 else x
        return LinearLearner(floats, len(data.classes), data.groups)
    from .network import NetworkLearner

    return NetworkLearner(x, len(data.classes), data.groups, model, choose_device(device))


def _with_gaps(encoding: Encoding, labelled: Labelled, rows: Array, hidden: set[str]) -> Array:
    gaps, columns = np.full(len(rows), np.nan), labelled.columns.items()
    shown = {name: gaps if name in hidden else cells[rows] for name, cells in columns}
    return encoding.of(shown, None, len(rows))
