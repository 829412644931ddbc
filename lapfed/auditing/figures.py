"""Lay out the report's pictures, which templates/audit-figures.html.jinja draws.

They are inline SVG and HTML, so they need no plotting library, and the template escapes all text.
Positions are percentages of a picture's width, or of its height from the top.
"""

import base64
import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image

from lapfed.utils.arrays import Array

from .result import Audit
from .wording import moment

MANY_SOURCES, MOST_TIMELINES = 20, 12


@dataclass(frozen=True)
class Timeline:
    source: str
    points: list[tuple[float, float]]
    bad_periods: list[tuple[float, float]]


@dataclass(frozen=True)
class Timelines:
    """Several sources' error rates over one span of time."""

    start: str
    end: str
    panels: list[Timeline]


def ranking(sources: pd.DataFrame) -> pd.DataFrame:
    """The sources with enough rows, side by side from the highest rate. Empty if there are few."""
    judged = sources[sources["verdict"] != "too-few-rows"]
    if len(judged) <= MANY_SOURCES:
        return judged[:0]
    ranked = judged.sort_values("error_rate", ascending=False, kind="stable")
    return ranked.assign(x=100 * (np.arange(len(ranked)) + 0.5) / len(ranked))


def shares(confusion: pd.DataFrame) -> Array:
    """Each cell's share of its true class."""
    counts = confusion.to_numpy(float)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True).clip(1))


def timelines(audit: Audit) -> Timelines | None:
    """Of the sources that changed, and then of the worst."""
    periods, changes = audit.timeline, audit.changes
    counts = periods["source"].value_counts()
    names = dict.fromkeys([*changes["source"], *audit.sources["source"]])
    shown = [name for name in names if counts.get(name, 0) > 1][:MOST_TIMELINES]
    start, end = periods["time"].min(), periods["time"].max()
    if not shown or start == end:
        return None

    def across(time: "pd.Timestamp | float", otherwise: float = 0) -> float:
        return otherwise if pd.isna(time) else 100 * min(max((time - start) / (end - start), 0), 1)

    panels = []
    for name in shown:
        own, bad = periods[periods["source"] == name], changes[changes["source"] == name]
        points = zip(map(across, own["time"]), 100 * (1 - own["error_rate"]), strict=True)
        spans = zip(bad["since"], bad["until"], strict=True)
        panels.append(Timeline(name, list(points), [(across(a), across(b, 100)) for a, b in spans]))
    is_long = isinstance(start, pd.Timestamp) and end - start > pd.Timedelta(days=7)
    ends = (moment(time.normalize() if is_long else time) for time in (start, end))
    return Timelines(next(ends), next(ends), panels)


def image_address(image: Array) -> str:
    """A (channels, height, width) array as a PNG that the page itself holds."""
    if image.dtype != np.uint8:  # the range is unknown, so the image's own is used
        values = np.nan_to_num(image.astype(float))
        image = 255 * (values - values.min()) / (np.ptp(values) or 1)
    pixels = image.transpose(1, 2, 0) if len(image) == 3 else image.mean(axis=0)
    picture, file = Image.fromarray(pixels.round().astype(np.uint8)), io.BytesIO()
    picture.thumbnail((256, 256))
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
