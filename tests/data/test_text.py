import numpy as np
import pandas as pd
import pytest
from conftest import real_data
from sklearn.feature_extraction.text import TfidfVectorizer

import lapfed
from lapfed.data.preprocess import encoding as encodings
from lapfed.data.preprocess import text
from lapfed.data.preprocess.encoding import Encoding
from lapfed.data.preprocess.leakage import screen
from lapfed.data.preprocess.roles import label_rows
from lapfed.data.readers.read import Layout, read
from lapfed.utils import storage

LANGUAGES = {
    "english": (" ", "the film was a very long story about two old men", "bad dull", "good fine"),
    "hindi": (" ", "यह फ़िल्म बहुत लंबी कहानी थी और दो लोग", "बुरी बेकार", "अच्छी बढ़िया"),
    "chinese": ("", "这部 电影 是 一个 关于 两位 老人 的 故事", "糟糕 无聊", "精彩 有趣"),
    "thai": ("", "หนัง เรื่อง นี้ ยาว มาก และ เกี่ยวกับ คน", "แย่ น่าเบื่อ", "ดี สนุก"),
}


def reviews(rows=300, language="english", seed=0):
    rng, (space, filler, *words) = np.random.default_rng(seed), LANGUAGES[language]
    y = rng.integers(2, size=rows)
    texts = [
        space.join(rng.permutation([*rng.choice(filler.split(), 7), rng.choice(words[k].split())]))
        for k in y
    ]
    return pd.DataFrame({"source": rng.choice(list("abcd"), rows), "text": texts, "label": y})


def repeated(frame):
    votes = frame.assign(item=frame.index).loc[frame.index.repeat(8)]
    return votes.assign(source=list("abcdefgh") * len(frame))


def prepared(frame, item=None, pretrained=False):
    data = label_rows(read(frame, Layout()), "label", "source", item)
    screened = screen(data)
    columns = {name: data.columns[name] for name in screened.usable}
    encoding = Encoding.of_columns(columns, pretrained)
    return screened, encoding, encoding.of(columns, None, len(frame))


def test_tf_idf_agrees_with_scikit_learn(monkeypatch):
    monkeypatch.setattr(text, "TEXTS_AT_ONCE", 70)
    frame = reviews().drop_duplicates("text")
    _, encoding, x = prepared(frame)
    peer = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    expected = peer.fit_transform(frame["text"]).toarray()
    order = np.argsort(encoding.texts["text"]["terms"])
    np.testing.assert_allclose(x[:, order], expected, atol=1e-6)


@pytest.mark.parametrize("language", LANGUAGES)
def test_an_experiment_learns_from_text_in_any_script(tmp_path, language):
    data = {"rows": reviews(600, language), "source": "source"}
    settings = {"strategies": ["standard"], "data": data, "training": {"batch_size": 50}}
    results = lapfed.run(settings, tmp_path, engine="local", report=False, progress=False)
    assert results.runs["accuracy"][0] > 0.9


@pytest.mark.parametrize("item", ["item", None])
@pytest.mark.parametrize("items", [30, 300])
def test_text_that_repeats_with_its_item_is_no_category(item, items):
    once = reviews(items)
    frame = repeated(once)
    _, encoding, x = prepared(frame if item else frame.drop(columns="item"), item)
    assert not encoding.categories
    assert encoding.texts["text"]["terms"] == prepared(once)[1].texts["text"]["terms"]
    assert (x[0] == x[7]).all()


DAYS = pd.date_range("2020-01-01 10:00", periods=300, freq="31h")
NOT_TEXT = {
    "code": [f"P{at * 7}" for at in range(300)],
    "url": [f"https://example.org/a-b/c/{at}.jpg" for at in range(300)],
    "numbered": [f"Record of the patient number {at}" for at in range(300)],
    "date": DAYS.strftime("%A, %d %B %Y at %H:%M %p"),
    "log date": DAYS.strftime("%a %b %d %H:%M:%S UTC %Y"),
    "japanese date": [f"{day.year}年{day.month}月{day.day}日" for day in DAYS],
}


@pytest.mark.parametrize("kind", NOT_TEXT)
def test_ids_and_dates_are_not_text_even_if_items_repeat(kind):
    once = reviews().assign(text=NOT_TEXT[kind], item=np.arange(300))
    for frame in (once, repeated(once)):
        screened = prepared(frame, "item")[0]
        assert (screened.usable, screened.ids) == ([], ["text"])
    unnamed = prepared(frame.drop(columns="item").assign(label=[0, 1] * 1200))[0]
    assert "Only the 50 commonest values of text" in unnamed.notes[0]


def test_beside_other_columns_only_a_telling_text_is_used():
    frame, rng = reviews(), np.random.default_rng(1)
    frame["name"] = reviews(seed=2)["text"]
    frame["job"] = rng.choice([f"{a} of {b}" for a in "abcdef" for b in "uvwxyz"], len(frame))
    screened, encoding, _ = prepared(frame)
    assert (list(encoding.texts), list(encoding.categories)) == (["text"], ["job"])
    assert screened.notes == [
        "Not learned from, because it is text whose words say nothing of the label: name."
    ]


def test_a_stored_encoding_gives_new_rows_the_same_inputs(tmp_path, monkeypatch):
    frame = reviews().assign(size=np.random.default_rng(0).normal(size=300))
    _, encoding, x = prepared(frame)
    storage.write_tree(tmp_path / "a", vars(encoding))
    stored = Encoding(**storage.read_tree(tmp_path / "a"))
    monkeypatch.setattr(encodings, "CELLS_AT_ONCE", 5000)
    parts = list(
        stored.parts_of_new(read(frame.assign(text=frame["text"].str.upper()), Layout()))[0]
    )
    assert max(part.size for part in parts) < 5500
    assert np.array_equal(np.concatenate(parts), x)
    x, notes = stored.of_new(read(pd.DataFrame({"text": [None, "zzz"], "size": 0}), Layout()))
    assert not x[:, 1:].any()
    assert notes == ["In text, 100% of the texts have no word that was learned."]


def test_a_long_table_gets_fewer_terms(monkeypatch):
    monkeypatch.setattr(encodings, "TEXT_CELLS", 300 * 40)
    monkeypatch.setattr(encodings, "FEWEST_TERMS", 1)
    _, encoding, x = prepared(reviews())
    assert x.shape == (300, 40)
    assert {"good", "bad"} < set(encoding.texts["text"]["terms"])


@pytest.mark.slow
def test_a_sentence_encoder_from_a_folder(tmp_path, monkeypatch):
    library = pytest.importorskip("sentence_transformers")
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *" ".join(LANGUAGES["english"]).split()]
    BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=30, **sizes)).save_pretrained(tmp_path)
    monkeypatch.setenv("LAPFED_TEXT_ENCODER", str(tmp_path))
    frame = reviews()
    _, encoding, x = prepared(frame, pretrained=True)
    model = library.SentenceTransformer(str(tmp_path), device="cpu")
    expected = model.encode(frame["text"].tolist(), normalize_embeddings=True)
    np.testing.assert_allclose(x, expected, atol=1e-5)
    monkeypatch.delenv("LAPFED_TEXT_ENCODER")
    np.testing.assert_allclose(encoding.of_new(read(frame[:3], Layout()))[0], x[:3], atol=1e-5)


def test_pretrained_needs_images_or_text():
    with pytest.raises(lapfed.InputError, match="needs images or text"):
        prepared(reviews().assign(text=np.linspace(0, 1, 300)), pretrained=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weather-amt", "valence", "youtube-rules"])
def test_real_crowds_have_text(name):
    frame = pd.read_parquet(real_data("crowds") / f"{name}.parquet")
    assert list(prepared(frame, "item")[1].texts) == ["text"]


@pytest.mark.slow
def test_default_settings_learn_real_reviews(tmp_path):
    rows = pd.read_parquet(real_data("product-reviews.parquet")).sample(2000, random_state=0)
    settings = {"strategies": ["fedavg"], "data": {"rows": rows, "source": "domain"}}
    results = lapfed.run(settings, tmp_path, engine="local", report=False, progress=False)
    assert results.runs["accuracy"][0] > 0.7
