"""Sum up the main table in a few sentences."""

import numpy as np
import pandas as pd

from lapfed.results.scores import VERY_UNEQUAL
from lapfed.results.summary import Summary

from .statistics import ROUNDING, estimate
from .tables import count, number, score_text

MOST_NAMED = 4


def findings(summary: Summary, compared: pd.DataFrame) -> list[str]:
    if not summary.finished:
        none = "No run has finished yet" if summary.waiting else "No run finished"
        return [f"{none}, so there is nothing to compare."]
    return [
        *disputes(summary),
        *_leaders(summary, compared),
        *_significant_differences(summary, compared),
        *guessing(summary),
    ]


def guessing(summary: Summary) -> list[str]:
    """What a model that learned nothing would score, once for the scenarios that share it."""
    sentences: dict[str, list[str]] = {}
    for scenario, record in summary.records.items():
        majority, metric = record.get("majority", {}), summary.metrics[scenario]
        if np.isnan(majority.get(metric, np.nan)):
            continue
        text = f"always guessing the commonest class scores {number(majority[metric])}%"
        if record["imbalance"] >= VERY_UNEQUAL:
            text = (
                "the classes are very unequal: always guessing the commonest class has an accuracy "
                f"of {number(majority['accuracy'])}% and a balanced accuracy of "
                f"{number(majority['balanced_accuracy'])}%"
            )
        sentences.setdefault(text, []).append(scenario)
    return [
        f"{text.capitalize()}."
        if len(named) == len(summary.records)
        else f"In {_listed(named)}, {text}."
        for text, named in sentences.items()
    ]


def disputes(summary: Summary) -> list[str]:
    """For each scenario with test labels in doubt: whose they are, and the scores without them."""
    sentences = []
    for scenario, flags in summary.disputed.items():
        names = np.compress(flags, summary.records[scenario]["source_names"]).tolist()
        means = {
            s: estimate(summary.undisputed_scores(scenario, s)).mean for s in summary.strategies
        }
        metric = summary.undisputed_metric(scenario)
        is_same = metric == summary.metrics[scenario] and summary.rule == "last"
        of = "" if is_same else f" of the last epoch's {metric}"
        sentences.append(
            f"In {scenario}, the test labels of {_listed(names)} may be wrong, because a strategy "
            f"flags those sources. On the other sources' test rows, the means{of} are "
            f"{', '.join(f'{number(mean)}% for {name}' for name, mean in means.items())}."
        )
    return sentences


def _listed(names: list[str]) -> str:
    more = [f"and {len(names) - MOST_NAMED} more"] * (len(names) > MOST_NAMED)
    return ", ".join(names[:MOST_NAMED] + more)


def _leaders(summary: Summary, compared: pd.DataFrame) -> list[str]:
    """Only a strategy with a result in every scenario can lead: a failure may raise a mean."""
    merits = summary.sign * compared["mean"].drop(summary.oracles, level="strategy")
    by_strategy = merits.groupby("strategy", sort=False)
    complete = by_strategy.count() == len(summary.scenarios)
    means, worst = by_strategy.mean()[complete], by_strategy.min()[complete]
    if means.empty or summary.disputed or len(set(summary.metrics.values())) > 1:
        return []
    scope = f" over {len(summary.scenarios)} scenarios" if len(summary.scenarios) > 1 else ""
    if len(means) == 1:
        return [f"Mean{scope}: {_top(summary, means)}."]
    aside = ", oracles aside" if summary.oracles else ""
    best = "Highest" if summary.sign > 0 else "Lowest"
    leaders = [f"{best} mean{scope}{aside}: {_top(summary, means)}."]
    return leaders + ([f"Best worst case: {_top(summary, worst)}."] if scope else [])


def _top(summary: Summary, scores: "pd.Series[float]") -> str:
    """From scores with the sign that makes higher better."""

    def shown(merit: float) -> str:
        return score_text(summary, summary.sign * merit) + "%" * bool(summary.unit)

    best = [str(name) for name, score in scores.items() if score > scores.max() - ROUNDING]
    text = f"{' and '.join(map(summary.marked, best))}, with {shown(scores.max())}"
    if summary.baseline in scores and summary.baseline not in best:
        text += f" against {shown(scores[summary.baseline])} for {summary.baseline}"
    return text


def _significant_differences(summary: Summary, compared: pd.DataFrame) -> list[str]:
    if len(summary.strategies) == 1:
        return []
    if not compared["p"].count():
        reason = "With one seed" if len(summary.seeds) == 1 else "With so few finished runs"
        return [f"{reason}, no difference can be told from chance."]
    clear = compared[compared["significant"]]
    if clear.empty:
        return [f"No difference from {summary.baseline} is significant after Holm's correction."]
    sentences = []
    gain = clear["difference"] * [summary.column(scenario).sign for scenario, _ in clear.index]
    for word, cells in (("better", gain > 0), ("worse", gain < 0)):
        wins = cells[cells].groupby("strategy", sort=False).size().sort_values(ascending=False)
        named = [f"{summary.marked(str(s))} in {count(n, 'scenario')}" for s, n in wins.items()]
        if named:
            sentences.append(f"Significantly {word} than {summary.baseline}: {_listed(named)}.")
    return sentences
