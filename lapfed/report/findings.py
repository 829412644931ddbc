"""The answer in a few sentences, each of which the table bears out."""

import numpy as np
import pandas as pd

from .statistics import ROUNDING, estimate
from .study import Study
from .tables import count, number

MOST_NAMED = 4


def findings(study: Study, compared: pd.DataFrame) -> list[str]:
    if not study.finished:
        return ["No run finished, so there is nothing to compare."]
    return [*disputes(study), *_leaders(study, compared), *_verdicts(study, compared)]


def disputes(study: Study) -> list[str]:
    """For each scenario with test labels in doubt: whose they are, and the scores without them."""
    sentences = []
    for scenario, flags in study.disputed.items():
        record = next(run.record for run in study.finished if run.scenario == scenario)
        names = np.compress(flags, record["source_names"]).tolist()
        means = {s: estimate(study.undisputed_scores(scenario, s)).mean for s in study.strategies}
        sentences.append(
            f"In {scenario}, the test labels of {_listed(names)} may be wrong, because a strategy "
            "flags those sources. On the other sources' test rows, the means are "
            f"{', '.join(f'{number(mean)}% for {name}' for name, mean in means.items())}."
        )
    return sentences


def _listed(names: list[str]) -> str:
    more = [f"and {len(names) - MOST_NAMED} more"] * (len(names) > MOST_NAMED)
    return ", ".join(names[:MOST_NAMED] + more)


def _leaders(study: Study, compared: pd.DataFrame) -> list[str]:
    """Only a strategy with a result in every scenario can lead: a failure must not flatter it."""
    by_strategy = (
        compared["mean"].drop(study.oracles, level="strategy").groupby("strategy", sort=False)
    )
    complete = by_strategy.count() == len(study.scenarios)
    means, worst = by_strategy.mean()[complete], by_strategy.min()[complete]
    if means.empty or study.disputed or len(set(study.metrics.values())) > 1:
        return []
    scope = f" over {len(study.scenarios)} scenarios" if len(study.scenarios) > 1 else ""
    if len(means) == 1:
        return [f"Mean{scope}: {_top(study, means)}."]
    aside = ", oracles aside" if study.oracles else ""
    leaders = [f"Highest mean{scope}{aside}: {_top(study, means)}."]
    return leaders + ([f"Best worst case: {_top(study, worst)}."] if scope else [])


def _top(study: Study, scores: "pd.Series[float]") -> str:
    best = [str(name) for name, score in scores.items() if score > scores.max() - ROUNDING]
    text = f"{' and '.join(map(study.marked, best))}, with {number(scores.max())}%"
    if study.baseline in scores and study.baseline not in best:
        text += f" against {number(scores[study.baseline])}% for {study.baseline}"
    return text


def _verdicts(study: Study, compared: pd.DataFrame) -> list[str]:
    if len(study.strategies) == 1:
        return []
    if not compared["p"].count():
        reason = "With one seed" if len(study.seeds) == 1 else "With so few finished runs"
        return [f"{reason}, no difference can be told from chance."]
    clear = compared[compared["significant"]]
    if clear.empty:
        return [f"No difference from {study.baseline} is significant after Holm's correction."]
    verdicts = []
    for word, cells in (("better", clear["difference"] > 0), ("worse", clear["difference"] < 0)):
        wins = cells[cells].groupby("strategy", sort=False).size().sort_values(ascending=False)
        named = [f"{study.marked(str(s))} in {count(n, 'scenario')}" for s, n in wins.items()]
        if named:
            verdicts.append(f"Significantly {word} than {study.baseline}: {_listed(named)}.")
    return verdicts
