"""Read Label Studio's JSON export: a list of tasks, each with its data and its annotations."""

from collections import Counter
from typing import Any

import pandas as pd

from lapfed.errors import InputError, unknown

KINDS = "choices", "rating", "number"
REGION_KEYS = {"x", "start", "points", "rle"}
TIME = "created_at"


def is_export(table: pd.DataFrame) -> bool:
    if not len(table) or not {"data", "annotations"} <= set(table.columns):
        return False
    return isinstance(table["data"].iloc[0], dict)


def task_data(tasks: pd.DataFrame) -> pd.DataFrame:
    """What the annotators saw. Nested fields, such as a dialogue's turns, are left out."""
    rows = [{k: v for k, v in d.items() if not isinstance(v, dict | list)} for d in tasks["data"]]
    return pd.DataFrame(rows, index=range(len(tasks)), dtype=object).infer_objects()


def votes_in(tasks: pd.DataFrame, question: str) -> tuple[pd.DataFrame, list[str]]:
    """The source, label and time of each annotation, indexed by its task's position, and notes."""
    given = [(at, a) for at, all_ in tasks["annotations"].dropna().items() for a in all_]
    done = [(at, a, _answers(a)) for at, a in given if not a.get("was_cancelled")]
    question = _choose(question, Counter(name for *_, answers in done for name in answers))
    answered = [(at, a, answers[question]) for at, a, answers in done if answers.get(question)]
    votes = pd.DataFrame(
        [(_annotator(a), labels, a.get(TIME)) for _, a, labels in answered],
        index=[at for at, *_ in answered],
        columns=["source", "label", TIME],
        dtype=object,
    )
    left_out = {
        "cancelled annotation{s}": len(given) - len(done),
        "annotation{s} with no answer": len(done) - len(answered),
        "task{s} that nobody labelled": len(tasks) - votes.index.nunique(),
    }
    notes = [f"Left out {n:,} {what.format(s='s' * (n > 1))}." for what, n in left_out.items() if n]
    if marked := sum(bool(a.get("ground_truth")) for _, a, _ in answered):
        notes.append(
            f"Annotations that are marked as ground truth ({marked:,}) count as ordinary votes. "
            "To make them certain, pass them as --gold."
        )
    return votes, notes


def _answers(annotation: dict[str, Any]) -> dict[str, list[Any]]:
    """By the question's name: the labels given to the task as a whole."""
    answers: dict[str, list[Any]] = {}
    for result in annotation.get("result") or ():
        kind, value = result.get("type"), result.get("value") or {}
        if kind in KINDS and value.get(kind) is not None and not REGION_KEYS & set(value):
            labels = value[kind] if isinstance(value[kind], list) else [value[kind]]
            answers.setdefault(result.get("from_name", kind), []).extend(labels)
    return answers


def _choose(question: str, answered: Counter[str]) -> str:
    if not answered:
        raise InputError("no annotation gives a choice, a rating or a number for a whole task")
    if question in answered:
        return question
    if question != "label":
        raise unknown("question", question, list(answered))
    if len(answered) > 1:
        raise InputError(f"choose one of its questions with --label: {', '.join(answered)}")
    return next(iter(answered))


def _annotator(annotation: dict[str, Any]) -> Any:
    """An export names a user by number, or in full."""
    user = annotation.get("completed_by")
    return user.get("email") or user.get("id") if isinstance(user, dict) else user
