"""Small data sets with known faults."""

import numpy as np
import pandas as pd

ANIMALS = np.array(["cat", "dog", "bird"])


def flip(rng, y, rate, classes=3):
    return np.where(rng.random(len(y)) < rate, (y + rng.integers(1, classes, len(y))) % classes, y)


def table(rng, rows=800, wrong=0.4, classes=3, signal=5):
    """Four sources. s3 has `wrong` wrong labels."""
    truth = rng.integers(classes, size=rows)
    frame = pd.DataFrame(np.eye(6)[truth] * signal + rng.normal(size=(rows, 6))).add_prefix("x")
    frame["source"] = [f"s{row % 4}" for row in range(rows)]
    frame["label"] = flip(rng, truth, wrong * (frame["source"] == "s3").to_numpy(), classes)
    return frame, truth


def votes(**labels):
    """Each source labels every item."""
    return pd.concat(
        [pd.DataFrame({"item": range(len(y)), "source": s, "label": y}) for s, y in labels.items()],
        ignore_index=True,
    )


def bad(audit):
    return sorted(audit.sources.query("verdict == 'bad-labels'")["source"])


def of(audit, source):
    return audit.sources.set_index("source").loc[source]
