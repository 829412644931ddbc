"""Tell text from categories, ids and dates, and turn it into TF-IDF inputs.

A term is a word or a pair of neighbouring words. One that occurs c times in a text, and in d of n
texts, weighs (1 + log c) (1 + log((1 + n) / (1 + d))). Each text's weights then get length 1.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lapfed.utils.arrays import Array
from lapfed.utils.subsample import evenly
from lapfed.utils.trees import Tree

from .categories import FEW_VALUES, MOST_CATEGORIES, Column, as_names

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_TERMS, LONGEST_TEXT = 10_000, 5000
TEXTS_SAMPLED, TEXTS_TESTED, TEXTS_FITTED, TEXTS_AT_ONCE = 300, 3000, 20_000, 2000
WORDS_IN_SENTENCE, WORDS_IN_DATES = 5, 40
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
"""In these scripts spaces do not mark the words, so each character counts as one."""


class Texts(pd.Categorical):
    """A column that is read for its words. A text that repeats is held once."""


def as_texts(column: Column) -> Texts:
    return Texts(as_names(column))


def is_text(values: pd.Categorical, items: int) -> bool:
    """Whether the cells are sentences, or phrases that hardly repeat among so many items."""
    distinct = values.categories
    if len(distinct) <= FEW_VALUES:
        return False
    some = pa.array(distinct[evenly(len(distinct), TEXTS_SAMPLED)].str[:500], pa.string())
    chunks = pc.list_flatten(
        pc.utf8_split_whitespace(
            pc.replace_substring_regex(some, rf"({_UNSPACED}\pM*){{2}}", r" \0 ")
        )
    )
    words = chunks.filter(pc.match_substring_regex(chunks, r"^\pP*\pL[\pL\pM'’-]*\pP*$"))
    numbers = pc.sum(pc.match_substring_regex(chunks, r"\pN")).as_py()
    is_date = len(words.unique()) <= WORDS_IN_DATES and numbers >= len(words) / 2
    is_numbered = len(pc.replace_substring_regex(some, r"\pN", "").unique()) <= len(some) / 50 + 1
    if is_date or is_numbered or len(words) < 1.8 * len(some):
        return False
    is_varied = len(distinct) > items / 3 or share_of_commonest(values) < 0.5
    return is_varied or len(words) >= WORDS_IN_SENTENCE * len(some)


def share_of_commonest(values: pd.Categorical) -> float:
    """Of the filled cells, how many are in a category that gets an input."""
    counts = np.sort(np.bincount(values.codes + 1)[1:])
    return float(counts[-MOST_CATEGORIES:].sum() / max(counts.sum(), 1))


def fit_terms(values: pd.Categorical, most: int) -> Tree:
    """The commonest terms that occur in two distinct texts or more, and their weights."""
    texts = values.remove_unused_categories().categories
    texts = texts[evenly(len(texts), TEXTS_FITTED)]
    found = [pa.array([], pa.string())]
    for owners, terms in _terms(texts):
        coded = terms.dictionary_encode()
        once = pd.unique(owners * len(terms) + np.asarray(coded.indices)) % max(len(terms), 1)
        found.append(coded.dictionary.take(once))
    counted = pc.value_counts(pa.chunked_array(found))
    counts = np.asarray(counted.field("counts"))
    kept = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
    weights = 1 + np.log((1 + len(texts)) / (1 + counts[kept]))
    return {"terms": counted.field("values").take(kept).to_pylist(), "weights": weights}


def tf_idf(texts: "pd.Index[str]", fitted: Tree) -> "csr_array":
    """(texts, terms)"""
    from scipy.sparse import csr_array, vstack

    known = pa.array(fitted["terms"], pa.string())
    parts = [csr_array((0, len(known)), dtype=np.float32)]
    for start, (owners, terms) in enumerate(_terms(texts)):
        places = np.asarray(pc.index_in(terms, known).fill_null(-1))
        shape = min(TEXTS_AT_ONCE, len(texts) - start * TEXTS_AT_ONCE), len(known)
        cells = owners[places >= 0], places[places >= 0]
        part = csr_array((np.ones(len(cells[0])), cells), shape)
        part.data = (1 + np.log(part.data)) * fitted["weights"][part.indices]
        part.data /= np.repeat(np.sqrt((part * part).sum(axis=1)), np.diff(part.indptr))
        parts.append(part.astype(np.float32))
    return vstack(parts, "csr")


def tells_of(values: pd.Categorical, y: Array) -> bool:
    """Whether texts with the same terms have more alike labels than chance would give them."""
    codes, rows = np.unique(values.codes, return_index=True)
    rows = rows[codes >= 0][evenly(int(np.sum(codes >= 0)), TEXTS_TESTED)]
    x = tf_idf(values.categories[values.codes[rows]], fit_terms(values[rows], MOST_TERMS))
    if y.dtype.kind == "f":
        labels = pd.Series(y[rows]).rank().to_numpy()[:, None]
    else:
        labels = y[rows, None] == np.argsort(-np.bincount(y))[:MOST_CATEGORIES]
    labels = labels - labels.mean(axis=0)
    of_others = x @ (x.T @ labels) - labels * (x * x).sum(axis=1)[:, None]
    agreements = (of_others * labels).sum(axis=1)
    return bool(
        agreements.sum() > 3 * np.sqrt(2 * np.square(agreements).sum())
    )  # a pair counts twice


def _terms(texts: "pd.Index[str]") -> Iterator[tuple[Array, pa.Array]]:
    """For some texts at a time: the position among them of each term's text, and the terms."""
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        part = pa.array(
            texts[start : start + TEXTS_AT_ONCE].str[:LONGEST_TEXT].tolist(), pa.string()
        )
        part = pc.utf8_lower(pc.utf8_normalize(part, "NFKC"))
        part = pc.replace_substring_regex(part, rf"{_UNSPACED}\pM*|[\p{{So}}!?]", r" \0 ")
        part = pc.replace_substring_regex(part, r" ?[^\pL\pM\pN\p{So}!? ]+", " ")
        split = pc.ascii_split_whitespace(part)
        words = pc.list_flatten(split)
        is_word = pc.not_equal(words, "")
        words, owners = (
            words.filter(is_word),
            np.asarray(pc.list_parent_indices(split).filter(is_word)),
        )
        is_pair = owners[:-1] == owners[1:]
        pairs = pc.binary_join_element_wise(words[:-1], words[1:], " ").filter(is_pair)
        yield np.append(owners, owners[1:][is_pair]), pa.concat_arrays([words, pairs])
