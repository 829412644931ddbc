"""Gather the findings into an `Audit`, with the sentences that sum them up."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lapfed.data.preprocess.roles import Labelled
from lapfed.diagnosis.corrections import LEAST_INFORMATION, information

from . import tables
from .audit_data import UNCLEAR, AuditData
from .error_rates.over_time import timeline
from .learners.choose import Prepared
from .pipeline import AuditFindings
from .predictor import Predictor
from .result import Audit
from .spelling import label_notes
from .wording import listing, moment

METHODS = {
    "pool": "pooling all sources",
    "repair": "repairing the wrong labels",
    "drop": "dropping the bad sources",
}
IMAGES_KEPT = 24
MANY_BAD, NAMED_FIRST = 3, 5
UNCHECKED = 0.4
"""If no source's interval ends below this, nothing was learned of the labels."""
WEAK_ON_PHOTOS = 0.8


def summarise(
    labelled: Labelled, prepared: Prepared, found: AuditFindings, ids: list[str], notes: list[str]
) -> Audit:
    """`ids` are the columns that name a row: the item's, if there is one."""
    data, records = prepared.data, labelled.records
    shown = ids + ["file"] * (records.arrays is not None and "file" in records.table)
    shown = list(dict.fromkeys(shown + prepared.text_columns))
    item = None if labelled.items is None else ids[0]
    labels, review = tables.item_tables(labelled, data, found, item, shown[item is not None :])
    sources = tables.source_table(data, found)
    suspects, images = tables.suspect_table(labelled, data, found, shown), {}
    if records.arrays is not None and records.arrays.ndim == 4:
        first = suspects.index[:IMAGES_KEPT]
        images = dict(
            zip(first, records.arrays[records.table.index.get_indexer(first)], strict=True)
        )

    comparison, predictor, recommendation = pd.DataFrame(), None, ""
    as_meant = replace(data, y=found.meant)
    notes = notes + prepared.notes + found.notes + label_notes(as_meant)
    if prepared.encoding and prepared.model:
        comparison = tables.comparison_table(as_meant, found)
        models = found.fits[comparison.index[0]].models
        predictor = Predictor(prepared.encoding, prepared.model, models, data.classes, *data.units)
        recommendation = _recommendation(comparison, bool(data.classes))
        if prepared.are_raw_photos and comparison.iloc[:, 0].max() < WEAK_ON_PHOTOS:
            recommendation += (
                " A small network is weak on photographs: --model pretrained usually gives a "
                "better model and narrower intervals."
            )
    is_unclear = (found.rates.high > UNCLEAR) & ~data.trusted
    is_unclear[found.rates.disputed] = True
    unclear = sources[is_unclear[sources.index] & (sources["verdict"] != "bad-labels")]
    return Audit(
        sources=sources.reset_index(drop=True),
        labels=labels,
        review=review,
        suspects=suspects,
        columns=tables.column_table(data, found),
        confusions=tables.confusion_tables(data, found, sources.index.tolist()),
        changes=tables.change_table(data, found),
        timeline=timeline(data, found.rates.wrongness),
        comparison=comparison,
        label_mix=tables.label_table(data),
        classes=data.classes,
        unclear=unclear["source"].tolist(),
        headline=_headline(data, found, sources, unclear),
        advice=_advice(data, found),
        recommendation=recommendation,
        assumption=_assumption(data, found),
        notes=notes,
        text_columns=prepared.text_columns,
        images=images,
        predictor=predictor,
    )


def _headline(
    data: AuditData, found: AuditFindings, sources: pd.DataFrame, unclear: pd.DataFrame
) -> str:
    """It gives the all-clear only if every source that is large enough to judge was cleared."""
    names = sources.groupby("verdict")["source"].agg(list).to_dict()
    is_small = sources["verdict"] == "too-few-rows"
    in_doubt = unclear["source"][~is_small].tolist()
    sentences = []
    if "bad-labels" not in names:
        if (sources["high"] > UNCHECKED)[~data.trusted[sources.index]].all() or is_small.all():
            in_doubt = []
            sentences.append(
                f"The labels could not be checked: {_remedy(data, found, bool(is_small.all()))}"
            )
        elif not in_doubt:
            is_plain = "different-inputs" not in names
            sentences.append("No source looks bad." if is_plain else "No bad labels were found.")
    for wording, named in (
        ("Trusted, yet looks bad", data.named(found.doubted)),
        (
            "Bad labels",
            [n for n in names.get("bad-labels", []) if n not in data.named(found.doubted)],
        ),
        (
            "Went bad",
            [
                f"{data.names[c.source]} ({moment(c.since)})"
                for c in found.changes
                if c.since is not None
            ],
        ),
        ("Different inputs", names.get("different-inputs")),
        ("Could not tell whether the labels are right", in_doubt),
        ("Too few rows to judge", names.get("too-few-rows")),
    ):
        if named:
            sentences.append(f"{wording}: {listing(named)}.")
    believed = data.trusted & ~found.doubted
    if believed.any() and (found.mislabelled | believed).all() and (~believed).sum() > 1:
        sentences.append(
            f"Every other source is blamed because you trust {listing(data.named(believed))}; if "
            "that could be wrong, audit again without --trusted."
        )
    return " ".join(sentences)


def _remedy(data: AuditData, found: AuditFindings, are_small: bool) -> str:
    if are_small:
        return "every source has too few rows."
    if found.rates.disputed:
        return (
            "the sources disagree, and either side could be right. Fill in the top of review.csv "
            "and pass it as --gold, or name a source with --trusted."
        )
    if data.is_shared.any():
        return "too few sources labelled each item. Fill in review.csv, and pass it as --gold."
    return (
        "the inputs say too little about them. If several sources labelled the same things, name "
        "that column with --item. Otherwise fill in review.csv, and pass it as --gold."
    )


def _advice(data: AuditData, found: AuditFindings) -> str:
    """The sources with the most wrong labels, to drop if their labels tell next to nothing."""
    wrong, joints = found.rates.rate * data.sizes, found.rates.joints
    bad = [s for s in np.argsort(-wrong, kind="stable").tolist() if found.mislabelled[s]]
    if len(bad) < MANY_BAD:
        return ""
    first = bad[:NAMED_FIRST]
    to_drop = [s for s in first if s in joints and information(joints[s]) < 2 * LEAST_INFORMATION]
    steps = [
        f"{verb} {listing([f'{data.names[s]} ({wrong[s]:,.0f})' for s in some])}"
        for verb, some in (("drop", to_drop), ("retrain", [s for s in first if s not in to_drop]))
        if some
    ]
    return (
        f"First, by the number of wrong labels: {'; '.join(steps)}. Together they gave "
        f"{wrong[first].sum() / wrong.sum():.0%} of the wrong labels."
    )


def _recommendation(comparison: pd.DataFrame, are_classes: bool) -> str:
    metric, scores = "accuracy" if are_classes else "R²", comparison.iloc[:, 0]
    shown = {m: f"{s:.1%}" if are_classes else f"{s:.3f}" for m, s in scores.items()}
    best, *rivals = scores.index
    against = listing([f"{shown[m]} from {METHODS[m].split()[0]}" for m in rivals] or [""])
    ending = f", against {against}" if rivals else ""
    first, extras = comparison.iloc[0], []
    if "by_guessing" in first:
        extras.append(f" Always guessing the commonest label gives {first['by_guessing']:.1%}.")
    if "auc" in first:
        extras.append(f" The model's AUC is {first['auc']:.2f}.")
    chosen = f"The model comes from {METHODS[best]}: held-out {metric} {shown[best]}{ending}."
    return chosen + "".join(extras)


def _assumption(data: AuditData, found: AuditFindings) -> str:
    """What the error rates mean."""
    sentences, is_anchored = [], (data.trusted & ~found.doubted).any()
    if found.by_votes.any():
        sentences.append(
            "Where other sources or gold labels cover a source's items, its error rate counts all "
            "wrong labels, and its interval allows for sources that err on the same items."
        )
    if not found.by_votes.all():
        best = "trusted sources and those as good" if is_anchored else "best sources"
        sentences.append(
            f"{'Elsewhere it is' if sentences else 'Error rates are'} the excess over the {best} "
            f"({listing(data.named(found.reference), most=4)}): mistakes that all sources make "
            "cannot be told from hard cases."
        )
    if not is_anchored and not data.is_gold.any():
        sentences.append(
            "The audit assumes that most rows do not share one mistake. If they might, give gold "
            "labels with --gold, or name a source that you trust with --trusted."
        )
    return " ".join(sentences)
