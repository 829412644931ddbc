"""What is scored while a run trains, and in which rounds."""

from dataclasses import dataclass

from lapfed.interfaces.metric import Metric

from .report_settings import LAST_ROUNDS
from .schema import Experiment


@dataclass(frozen=True)
class Scoring:
    metrics: tuple[Metric, ...] = ()
    every: int = 1
    last: int = 1
    """So many rounds at the end are all scored."""
    validation_curve: bool = False
    """Otherwise the validation rows are scored only at the end, which saves a pass a round."""

    @classmethod
    def of(cls, experiment: Experiment, every: int) -> "Scoring":
        report = experiment.report
        last = LAST_ROUNDS if report.score == "last-10" and every > 1 else 1
        curve = report.score != "last" and experiment.reads_validation
        return cls(experiment.metrics, every, last, curve)

    def is_due(self, round: int, rounds: int) -> bool:
        """Rounds count from 1."""
        return round % self.every == 0 or round > rounds - self.last
