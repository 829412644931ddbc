import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lapfed
from lapfed.auditing import figures, save

MARKUP = '"><script>x</script>'
NAMES = ["a", "b", "c", f"d{MARKUP}"]


@pytest.fixture(scope="module")
def audit():
    """Of votes on 300 texts. From the middle of the year, the last source always says dog."""
    rng, items = np.random.default_rng(0), np.repeat(np.arange(300), 4)
    y = rng.integers(2, size=300)[items]
    words = rng.choice(["one", "two", "red", "old", "new"], (300, 6))
    votes = pd.DataFrame(
        {
            "item": items,
            "source": NAMES * 300,
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(items, "D"),
            "text": np.array([f"{' '.join(each)} {MARKUP}" for each in words])[items],
        }
    )
    y[(votes["source"] == NAMES[3]) & (items >= 150)] = 1
    votes["label"] = np.array([f"cat{MARKUP}", "dog"])[y]
    return lapfed.audit(votes, item="item", time="when")


def elements(audit):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append({"tag": tag, **dict(attributes)})
    parser.handle_data = lambda text: found and found[-1].setdefault("text", text)
    parser.feed(save._page(audit))
    return found


def tagged(page, tag):
    return [element for element in page if element["tag"] == tag]


def share(position):
    return float(position.removesuffix("%")) / 100


def test_names_and_texts_stay_text(audit):
    page = elements(audit)
    assert not tagged(page, "script")
    assert [caption["text"] for caption in tagged(page, "figcaption")][:2] == [NAMES[3]] * 2
    texts = [cell["text"] for cell in page if cell.get("class") == "text"]
    assert texts == audit.suspects["text"].head(24).tolist() != []


def test_each_rate_is_drawn_with_its_interval(audit):
    page = elements(audit)
    bars = [(share(bar["x1"]), share(bar["x2"])) for bar in tagged(page, "line") if "x1" in bar]
    dots = [share(dot["cx"]) for dot in tagged(page, "circle")]
    np.testing.assert_allclose(bars, audit.sources[["low", "high"]], atol=1e-4)
    np.testing.assert_allclose(dots, audit.sources["error_rate"], atol=1e-4)


def test_the_confusion_matrix_has_a_row_for_each_true_class(audit):
    shades = [
        float(cell["style"].split()[1]) for cell in tagged(elements(audit), "td") if "style" in cell
    ]
    np.testing.assert_allclose(shades, [0.5, 0.5, 0, 1], atol=0.1)


def test_the_bad_period_is_shaded_where_the_rate_rises(audit):
    panel = figures.timelines(audit).panels[0]
    [(since, until)], (x, y) = panel.bad_periods, np.transpose(panel.points)
    assert (panel.source, since, until) == (NAMES[3], pytest.approx(50, abs=5), 100)
    assert y[x < 45].min() > 90 and y[x > 55].mean() == pytest.approx(50, abs=12)
    assert figures.timelines(replace(audit, timeline=audit.timeline[:0])) is None


def test_many_sources_are_also_ranked_in_one_picture(audit):
    rates = np.random.default_rng(0).random(700)
    many = pd.DataFrame({"error_rate": rates, "verdict": ["ok", "too-few-rows"] * 350})
    ranked = figures.ranking(many)
    assert ranked["error_rate"].tolist() == sorted(rates[::2], reverse=True)
    assert ranked["x"].is_monotonic_increasing and ranked["x"].between(0, 100).all()
    repeated = replace(audit, sources=pd.concat([audit.sources] * 6))
    assert len(tagged(elements(repeated), "g")) == 24
    assert not tagged(elements(audit), "g")


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", [np.uint8, np.float32])
def test_the_page_holds_the_suspect_images(audit, channels, kind):
    pixels = np.linspace(0, 255, channels * 24).astype(np.uint8).reshape(channels, 4, 6)
    image = pixels if kind is np.uint8 else pixels.astype(kind) / 50 - 2
    [shown] = tagged(elements(replace(audit, images={audit.suspects.index[1]: image})), "img")
    decoded = Image.open(io.BytesIO(base64.b64decode(shown["src"].split(",")[1])))
    assert np.array_equal(np.atleast_3d(decoded).transpose(2, 0, 1), pixels)
    assert shown["alt"].endswith(f"row {audit.suspects['row'].iloc[1]}")
