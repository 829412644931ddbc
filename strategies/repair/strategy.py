"""Repair: learn each bad source's mistakes, and train through them.

Before each epoch, every source is diagnosed by what the model makes of its rows. One that is not
flagged trains as usual. A flagged one trains through its estimated confusion matrix (forward
correction; Patrini et al., 2017), unless its labels tell nothing or its inputs are at fault.
"""

from weakref import WeakKeyDictionary

import numpy as np

from lapfed import (
    Array,
    Federated,
    Federation,
    Findings,
    LabelNoise,
    Pooled,
    Round,
    Rows,
    Site,
    Strategy,
    Tree,
)
from lapfed.diagnosis import RepairState, SourceStatistics, label_separation, sketch

_summaries: WeakKeyDictionary[object, dict[bytes, tuple[Array, Array]]] = WeakKeyDictionary()
"""The statistics that do not depend on the model, by inputs and then by labels."""


class _Diagnosing(Strategy[RepairState]):
    needs_classes = True

    use_trusted: bool = True
    """Take the server's trusted rows, if it has any, as the standard of what is right."""

    def init(self, federation: Federation) -> RepairState:
        repairs = RepairState.blank(federation.sizes)
        if self.use_trusted and len(federation.trusted):  # inputs can be judged with no model
            payload = {"classes": federation.classes}
            at_sources = dict(enumerate(federation.query(payload)))
            self.review(repairs, Findings(at_sources, self.answer(federation.trusted, payload)))
        return repairs

    def answer(self, rows: Rows, payload: Tree) -> Tree:
        with np.errstate(all="ignore"):  # sums that overflow are passed over by the review
            return self.examine(rows.sample, np.zeros((len(rows.sample), payload["classes"])))

    def memory_needed(self, sources: int, classes: int) -> float:
        return 60 * sources * (sources + classes**2)

    def examine(self, rows: Rows, outputs: Array) -> Tree:
        known, labels = _summaries.setdefault(rows.inputs, {}), rows.y.tobytes()
        if labels not in known:
            x = rows.x
            sketches = next(iter(known.values()))[0] if known else sketch(x)
            known[labels] = sketches, label_separation(x, rows.y, outputs.shape[1])
        return vars(SourceStatistics.of(outputs, rows.y, *known[labels]))

    def review(self, state: RepairState, findings: Findings) -> None:
        statistics = {source: SourceStatistics(**found) for source, found in findings.items()}
        trusted = findings.trusted if self.use_trusted else None
        trusted_rows = None if trusted is None else SourceStatistics(**trusted)
        state.review(statistics, set(), isinstance(self, Federated), trusted_rows)

    def starts_over(self, state: RepairState, done: float) -> bool:
        return state.is_worth_starting_over(done)

    def trust(self, state: RepairState, sizes: Array) -> Array:
        return state.trust()

    def source_columns(self, state: RepairState) -> dict[str, Array]:
        return {"estimated_error_rate": state.error_rate, "odd_inputs": state.odd_inputs}


class Repair(_Diagnosing, Pooled[RepairState]):
    """Train through each bad source's estimated mistakes, or leave it out if that cannot help."""

    name = "repair"

    def review(self, state: RepairState, findings: Findings) -> None:
        super().review(state, findings)
        state.weights = np.sign(state.worth)

    def label_noise(self, state: RepairState, source: int) -> LabelNoise | None:
        return state.label_noise(source)


class FedRepair(_Diagnosing, Federated[RepairState]):
    """Repair with no rows leaving a source: each sends sums, and gets its confusion matrix."""

    name = "fed-repair"

    def init(self, federation: Federation) -> RepairState:
        repairs = super().init(federation)
        repairs.weights = repairs.shares()
        return repairs

    def review(self, state: RepairState, findings: Findings) -> None:
        super().review(state, findings)
        state.weights = state.shares()

    def brief(self, state: RepairState, round: Round) -> dict[int, Tree]:
        return {source: state.noise.get(source, {}) for source in round.sources.tolist()}

    def prepare(self, site: Site) -> None:
        site.label_noise = LabelNoise(**site.payload) if site.payload else None
