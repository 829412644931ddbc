"""Score `lapfed.audit` against known faults. Needs cleanlab, and the data in $LAPFED_DATA."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import lapfed
from benchmarks.features import inputs
from lapfed.data.builtin.datasets import Cifar10

from . import crowds, rivals, worlds
from .worlds import World


def real(name: str) -> Path:
    return Path(os.environ["LAPFED_DATA"], name)


def audited(world: World, **options: str) -> pd.DataFrame:
    found = lapfed.audit(world.columns, item=None if world.item is None else "item", **options)
    table = found.sources.astype({"source": int}).set_index("source").sort_index()
    table["truth"] = world.error_rates
    return table.assign(covered=table.eval("low - 1e-4 <= truth <= high + 1e-4"))


def scored(world: World) -> dict[str, float]:
    """Sources with noisy inputs are left out of both AUROCs: cleanlab has no verdict for them."""
    table = audited(world).assign(rival=rivals.cleanlab(world))
    labelled = table[~world.noisy_inputs]
    is_bad = labelled.index < worlds.CARELESS
    return {
        "AUROC": roc_auc_score(is_bad, labelled["error_rate"]),
        "cleanlab": roc_auc_score(is_bad, labelled["rival"]),
        "rate error": labelled.eval("abs(error_rate - truth)").mean(),
        "covered": labelled["covered"].mean(),
        "bad found": (labelled["verdict"][is_bad] == "bad-labels").mean(),
        "good blamed": labelled["verdict"][~is_bad].isin(["bad-labels", "different-inputs"]).mean(),
        "inputs found": (table["verdict"][world.noisy_inputs] == "different-inputs").mean(),
    }


def faults(make: Callable[[str, str, int], World], seed: int) -> pd.DataFrame:
    cases = product(("digits", "table", "fashion-mnist"), worlds.LAYOUTS, range(3))
    scores = {case: scored(make(*case[:2], seed + case[2])) for case in cases}
    return pd.DataFrame(scores).T.groupby(level=[0, 1], sort=False).mean()


def clean(seed: int, audits: int = 200) -> pd.Series:
    tables = [audited(worlds.all_clean(seed + at)) for at in range(audits)]
    sources = pd.concat(tables)
    blamed = {
        f"audits with {verdict}": np.mean([(t["verdict"] == verdict).any() for t in tables])
        for verdict in ("bad-labels", "different-inputs")
    }
    judged = (sources.query("rows >= 100")["verdict"] != "too-few-rows").mean()
    return pd.Series(
        blamed | {"judged from 100 rows": judged, "covered": sources["covered"].mean()}
    )


def human_labels(seed: int) -> pd.DataFrame:
    """Eight sources of 1,500 CIFAR-10 images, with rising shares of wrong CIFAR-10N labels."""
    labels = real("cifar10n-labels.csv")
    data, rng = Cifar10(human_labels=labels).load(), np.random.default_rng(seed)
    is_wrong = data.human_labels != data.y_train
    wanted = np.concatenate([np.arange(1500) < 1500 * rate for rate in np.arange(8) / 10])
    rows = np.zeros(len(wanted), int)
    for kind in (False, True):
        rows[wanted == kind] = rng.permutation(np.flatnonzero(is_wrong == kind))[
            : sum(wanted == kind)
        ]
    parts = data.x_train[rows], data.y_train[rows], data.human_labels[rows]
    table = audited(World(*parts, np.repeat(np.arange(8), 1500), np.zeros(8, bool)))
    print("Spearman:", spearmanr(table["truth"], table["error_rate"]).statistic)
    return table[["truth", "error_rate", "low", "high", "verdict"]]


def timings(_: int) -> pd.Series:
    """Seconds for the whole command."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = {"votes alone: trec": [real("crowds/trec.parquet"), "--item", "item"]}
        for rows in (1000, 100_000):
            inputs.table(rows).to_csv(file := Path(folder, f"{rows}.csv"), index=False)
            jobs[f"a table of {rows:,} rows"] = [file]
        seconds = {}
        for name, job in jobs.items():
            start, out = time.perf_counter(), tempfile.mkdtemp(dir=folder)
            program = Path(sys.executable).with_name("lapfed")
            subprocess.run([program, "audit", *job, "--out", out], check=True, capture_output=True)
            seconds[name] = time.perf_counter() - start
    return pd.Series(seconds)


CASES: dict[str, Callable[[int], pd.DataFrame | pd.Series]] = {
    "crowds": lambda _: crowds.table(real("crowds")),
    "ratings": lambda _: crowds.ratings(real("crowds")),
    "one-label": lambda _: crowds.one_label(real("crowds")),
    "reviews": lambda seed: crowds.reviews(real("product-reviews.parquet"), seed),
    "human-labels": human_labels,
    "faults": partial(faults, worlds.with_faults),
    "items": partial(faults, worlds.with_items),
    "clean": clean,
    "timings": timings,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audits", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=1000, help="the first one")
    arguments = parser.parse_args()
    for name in set(arguments.cases) - set(CASES):
        parser.error(f"unknown case {name!r}")
    for name in arguments.cases or CASES:
        print(f"{name}\n{CASES[name](arguments.seed).round(4).to_string()}\n", flush=True)
