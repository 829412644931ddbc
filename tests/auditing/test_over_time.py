import numpy as np
import pandas as pd
import pytest
from audit_helpers import bad, flip, of, table, votes

import lapfed
from lapfed.auditing.times import read_times

DAYS = pd.date_range("2024-01-01", periods=300)


@pytest.mark.parametrize(("start", "stop"), [(200, 300), (0, 100), (100, 180), (280, 300)])
def test_the_period_in_which_a_source_was_bad_is_found(start, stop):
    rng = np.random.default_rng(0)
    frame, truth = table(rng, 2400, wrong=0)
    day = np.arange(2400) // 8
    is_bad = (frame["source"] == "s3").to_numpy() & (day >= start) & (day < stop)
    frame = frame.assign(label=flip(rng, truth, 0.6 * is_bad), day=DAYS[day].strftime("%d/%m/%Y"))
    found = lapfed.audit(frame.sample(frac=1, random_state=0), time="day", model="linear")
    [change] = found.changes.itertuples()
    assert bad(found) == [change.source] == ["s3"]
    assert change.error_rate == pytest.approx(0.6, abs=0.15) and change.otherwise < 0.03
    for seen, true in (change.since, start), (change.until, stop):
        assert abs((seen - DAYS[true]).days) <= 5 if true % 300 else pd.isna(seen)
    assert ("Went bad: s3 (2024-" in found.headline) == (start > 0)
    assert found.timeline.groupby("source")["rows"].sum().tolist() == [600] * 4


def test_votes_show_it_too_and_a_steady_source_has_no_change():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=300)
    rates = {"a": 0.05, "b": 0.05, "c": 0.05, "steady": 0.4, "late": 0.6 * (np.arange(300) >= 150)}
    cast = votes(**{name: flip(rng, truth, rate) for name, rate in rates.items()})
    found = lapfed.audit(cast.assign(batch=cast["item"] // 10), item="item", time="batch")
    assert found.changes["source"].tolist() == ["late"] and found.predictor is None
    assert of(found, "late")["reason"].startswith("bad since 15, with ")


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-04", "2024-03-25T00:00:00Z", ""],
        ["04/03/2024", "25/03/2024", "n/a"],
        ["3/4/24", "3/25/24 12:00 AM", None],
        ["04.03.2024", "25.03.2024", None],
        ["4 March 2024", "Mar 25th, 2024", None],
        ["2024/03/04", "25-Mar-24", None],
        ["2024-03-04", "25/03/2024", None],
        pd.to_datetime(["2024-03-04", "2024-03-25", None]),
    ],
)
def test_dates_as_people_spell_them(cells):
    times = read_times(pd.Series(cells, name="day"))
    assert list(times[:2].strftime("%F")) == ["2024-03-04", "2024-03-25"] and pd.isna(times[2])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["04/03/2024", "05/03/2024"], "day or the month first, such as '04/03/2024'"),
        (["25/03/2024", "03/26/2024"], "day first in some rows"),
        (["2024-03-04", "soon"], "holds 'soon'"),
        (["4 March", "5 March"], "holds '4 March'"),
        (["2024-03-04", ""], "fewer than two"),
    ],
)
def test_unclear_dates_are_refused(cells, message):
    with pytest.raises(lapfed.InputError, match=message):
        read_times(pd.Series(cells, name="day"))
