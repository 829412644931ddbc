"""Turn columns or images into a model's inputs, by settings that can be stored as plain data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from lapfed.data.readers.images import white_level
from lapfed.data.readers.read import Layout, Records
from lapfed.data.readers.tabular import find_column
from lapfed.errors import InputError
from lapfed.utils.arrays import Array
from lapfed.utils.limits import check_memory
from lapfed.utils.subsample import evenly
from lapfed.utils.trees import Tree

from .categories import MOST_CATEGORIES, Column, as_categories
from .embedding import embed, embed_texts, sentence_encoder
from .numbers import Numbers, as_numbers, decimal_comma
from .roles import Values
from .text import LONGEST_TEXT, MOST_TERMS, Texts, as_texts, fit_terms, tf_idf

TEXT_CELLS, FEWEST_TERMS = 200_000_000, 200
"""Rows times terms: a longer table gets fewer terms."""
CELLS_AT_ONCE = 20_000_000
MOST_SDS = 5
ROWS_FITTED, ARRAYS_FITTED = 50_000, 2000
NORMAL_RANGE = 3.289707253902945
"""The width of the middle 90% of a standard normal distribution."""
BACKBONE, BACKBONE_SIDE = "resnet18.a1_in1k", 96


@dataclass(frozen=True)
class Encoding:
    numbers: dict[str, Tree] = field(default_factory=dict)
    """By column: its centre and scale, and whether gaps get an input of their own."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    """By column. The commonest get an input each."""
    arrays: Tree = field(default_factory=dict)
    """Their shape, centre, scale, type and white level, and whether to take pretrained features."""
    texts: dict[str, Tree] = field(default_factory=dict)
    """By column: its vector's width and length, and its terms and their weights, or its encoder."""

    @classmethod
    def of_columns(
        cls, columns: Mapping[str, Values], pretrained: bool = False, text_length: float = 1
    ) -> Self:
        encoding, texts = cls(), sum(isinstance(values, Texts) for values in columns.values())
        if pretrained and not texts:
            raise InputError(
                "the pretrained model needs images or text, and this table has neither. If a "
                "column of text was left out, `keep` it"
            )
        for name, values in columns.items():
            if isinstance(values, Texts):
                if pretrained:
                    encoder, width = sentence_encoder()
                    fitted: Tree = {"encoder": encoder, "width": width}
                else:
                    most = min(max(TEXT_CELLS // max(len(values), 1), FEWEST_TERMS), MOST_TERMS)
                    fitted = fit_terms(values, most // texts)
                    fitted["width"] = len(fitted["terms"])
                encoding.texts[name] = fitted | {"length": text_length}
                continue
            if isinstance(values, pd.Categorical):
                counts = pd.Series(values).value_counts()
                encoding.categories[name] = counts[counts > 0].index.tolist()
                continue
            known = values[~np.isnan(values)]
            some = known[evenly(len(known), ROWS_FITTED)] if len(known) else np.zeros(1)
            # A value that fills both tails leaves no range. The rare others are then scaled by
            # their own extent, so that they do not dominate.
            scale = np.ptp(np.percentile(some, [5, 95])) / NORMAL_RANGE or np.ptp(some) / MOST_SDS
            gaps = len(known) < len(values)
            encoding.numbers[name] = {
                "centre": np.median(some),
                "scale": scale or 1.0,
                "gaps": gaps,
            }
        return encoding

    @classmethod
    def of_arrays(cls, arrays: Array, pretrained: bool, column: str | None = None) -> Self:
        if pretrained and (arrays.ndim != 4 or arrays.shape[1] not in (1, 3)):
            raise InputError("pretrained features need grey or RGB images")
        settings = {"shape": arrays.shape[1:], "pretrained": pretrained, "centre": 0, "scale": 1}
        white = white_level(arrays)
        settings |= {"uint8": arrays.dtype == np.uint8, "white": white, "column": column}
        if arrays.dtype != np.uint8 and pretrained:  # the net takes pixels from 0 to 1
            settings["scale"] = float(arrays.max()) if white == 65535 else white or 1
        elif arrays.dtype != np.uint8:
            some = arrays[evenly(len(arrays), ARRAYS_FITTED)].astype(np.float64)
            settings |= {"centre": some.mean(), "scale": some.std() if np.ptp(some) else 1.0}
        return cls(arrays=settings)

    def of(self, columns: Mapping[str, Values], arrays: Array | None, rows: int) -> Array:
        """float32 inputs, or uint8 pixels."""
        if self.arrays:
            return self._encode_arrays(arrays)
        kept = {name: known[:MOST_CATEGORIES] for name, known in self.categories.items()}
        width = sum(1 + n["gaps"] for n in self.numbers.values()) + sum(map(len, kept.values()))
        total = width + self._text_width
        check_memory(4 * rows * (width + total), f"{rows:,} rows of {total:,} inputs")
        x, at = np.zeros((width, rows), np.float32), 0
        for name, settings in self.numbers.items():
            scaled = (np.asarray(columns[name]) - settings["centre"]) / settings["scale"]
            x[at] = np.nan_to_num(scaled.clip(-MOST_SDS, MOST_SDS))
            if settings["gaps"]:
                x[at + 1] = np.isnan(scaled)
            at += 1 + settings["gaps"]
        for name, known in kept.items():
            values = pd.Categorical(columns[name])
            codes = np.append(pd.Index(known).get_indexer(values.categories), -1)[values.codes]
            x[at : at + len(known)] = codes == np.arange(len(known))[:, None]
            at += len(known)
        inputs = np.zeros((rows, max(total, 1)), np.float32)
        inputs[:, :width] = x.T
        for name, settings in self.texts.items():
            _encode_texts(columns[name], settings, inputs[:, at : at + settings["width"]])
            at += settings["width"]
        return inputs

    @property
    def _text_width(self) -> int:
        return sum(settings["width"] for settings in self.texts.values())

    @property
    def _columns(self) -> list[str]:
        return [*self.numbers, *self.categories, *self.texts]

    def layout(self, sheet: str | None) -> Layout:
        """How to read new rows."""
        shape = tuple(self.arrays.get("shape", ()))
        return Layout(
            shape=shape if len(shape) == 3 else None,
            sheet=sheet,
            needed=(*self._columns, *filter(None, [self.arrays.get("column")])),
            takes_arrays=bool(self.arrays),
            eight_bit=bool(self.arrays) and "white" not in self.arrays,
        )

    def of_new(self, records: Records) -> tuple[Array, list[str]]:
        """The inputs for rows that this was not fitted on, and notes on what could not be used."""
        parts, notes = self.parts_of_new(records)
        return np.concatenate(list(parts)), notes

    def parts_of_new(self, records: Records) -> tuple[Iterator[Array], list[str]]:
        """As `of_new`, some rows at a time, since the inputs of texts are wide."""
        table, notes = records.table, list(records.notes)
        columns: dict[str, Values] = {}
        try:
            cells = {n: table[find_column(table, n)] for n in self._columns}
        except InputError as error:
            raise InputError(
                f"the model needs every column that it learned from: {error}"
            ) from None
        comma = decimal_comma(table)
        for name, column in cells.items():
            if name in self.texts:
                columns[name] = texts = as_texts(column)
                notes += _unknown_words(name, texts, self.texts[name])
                continue
            if name in self.numbers:
                numbers = self._new_numbers(name, column, comma)
                columns[name], strays = numbers.values, numbers.unread
                notes += numbers.notes
            else:
                columns[name] = values = as_categories(column, self.categories[name])
                strays = ~(values.isin(self.categories[name]) | values.isna())
            if strays.any():
                kind = "is not a number" if name in self.numbers else "was not seen in training"
                notes.append(
                    f"In {name}, a value such as {column[strays].iloc[0]!r} {kind}, and counts as "
                    f"missing ({strays.sum():,} of {len(table):,} rows)."
                )
        for name, settings in self.numbers.items():
            distances = np.abs(np.asarray(columns[name]) - settings["centre"]) / settings["scale"]
            if np.isnan(distances).all() and not settings["gaps"]:
                notes.append(f"{name} is missing in every row, and never was in training.")
            elif (distances > MOST_SDS).mean() > 0.5:
                notes.append(
                    f"{name} lies far outside its range in training. Is it in other units?"
                )
        if empty := int(pd.DataFrame(cells).isna().all(axis=1).sum()):
            notes.append(f"Every input is missing in {empty:,} of {len(table):,} rows.")
        arrays = records.arrays
        if self.arrays and arrays is not None:
            arrays = self._as_in_training(arrays, notes)
        count = len(table) * self._text_width // CELLS_AT_ONCE + 1
        parts = (
            self.of({name: values[rows] for name, values in columns.items()}, arrays, len(rows))
            for rows in np.array_split(np.arange(len(table)), count)
        )
        return parts, notes

    def _new_numbers(self, name: str, cells: Column, comma: bool | None) -> Numbers:
        """Where nothing in the table says what 1.234 means, the training rows do."""
        if comma is not None:
            return as_numbers(cells, comma)
        centre = self.numbers[name]["centre"]
        readings = as_numbers(cells, False), as_numbers(cells, True)
        return min(readings, key=lambda numbers: np.nansum(np.abs(numbers.values - centre)))

    def _as_in_training(self, arrays: Array, notes: list[str]) -> Array:
        """Pixels from 0 to 1, to 255 or to 65,535 are brought to the range that was learned."""
        settings, is_uint8 = self.arrays, arrays.dtype == np.uint8
        if "white" in settings and not (is_uint8 and settings["uint8"]):
            given, learned, factor = white_level(arrays), settings["white"], 1.0
            is_other = arrays.ndim == 4 and given != learned
            if is_other and not (is_uint8 or settings["uint8"]):
                # These types imply no range, so the images may only be darker or brighter.
                mean, centre = np.nanmean(arrays), settings["centre"] or (learned or 0) / 2
                is_other = bool(given and learned) and not centre / 16 < mean < centre * 16
            if is_other:
                if given is None or learned is None:
                    raise InputError(
                        f"the model learned from {'normalised values' if given else 'pixels'}, and "
                        f"these images run from {np.nanmin(arrays):g} to {np.nanmax(arrays):g}: "
                        "prepare them as the audited ones were"
                    )
                factor = learned / given
                notes.append(f"Pixels from 0 to {given:,} are rescaled to {learned:,}, as learned.")
            arrays = arrays * np.float32(factor / 255 if settings["uint8"] else factor)
        is_plain = arrays.dtype == np.uint8 and (settings["centre"], settings["scale"]) == (0, 1)
        some = arrays[evenly(len(arrays), ARRAYS_FITTED)].astype(np.float32)
        distance = np.nan_to_num(np.abs(some - settings["centre"]) / settings["scale"]).mean()
        if not is_plain and distance > MOST_SDS:
            notes.append(
                "The values lie far outside their range in training. Is the scale another?"
            )
        return arrays

    def _encode_arrays(self, arrays: Array | None) -> Array:
        shape = tuple(self.arrays["shape"])
        if arrays is None or arrays.shape[1:] != shape:
            given = "a table" if arrays is None else arrays.shape[1:]
            raise InputError(f"the model takes images or arrays of shape {shape}, not {given}")
        if arrays.dtype != np.uint8 or (self.arrays["centre"], self.arrays["scale"]) != (0, 1):
            arrays = np.nan_to_num(arrays.astype(np.float32))
            arrays = (arrays - float(self.arrays["centre"])) / float(self.arrays["scale"])
        if self.arrays["pretrained"]:
            return embed(arrays, BACKBONE, BACKBONE_SIDE)
        return np.ascontiguousarray(arrays)


def _encode_texts(values: Values, settings: Tree, out: Array) -> None:
    """Each distinct text is encoded once. A missing one stays all zeros."""
    distinct = pd.Categorical(values).remove_unused_categories()
    rows = np.flatnonzero(distinct.codes >= 0)
    if len(rows) and "encoder" in settings:
        vectors = embed_texts(distinct.categories.str[:LONGEST_TEXT].tolist(), settings["encoder"])
        out[rows] = (vectors * settings["length"])[distinct.codes[rows]]
    elif len(rows):
        cells = tf_idf(distinct.categories, settings)[distinct.codes[rows]].tocoo()
        out[rows[cells.row], cells.col] = cells.data * settings["length"]


def _unknown_words(name: str, texts: Texts, settings: Tree) -> list[str]:
    some = texts.categories[evenly(len(texts.categories), ARRAYS_FITTED)]
    if "terms" not in settings or not len(some):
        return []
    share = np.mean(np.diff(tf_idf(some, settings).indptr) == 0)
    return [f"In {name}, {share:.0%} of the texts have no word that was learned."] * int(
        share > 0.1
    )
