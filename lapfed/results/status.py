"""The latest scores of the runs in training, as lines for the terminal."""

from lapfed.experiment.expand import Run
from lapfed.harness.messages import Event, Finished
from lapfed.utils.trees import Tree

from . import scores


class Status:
    def __init__(self, runs: list[tuple[str, Run]], about: dict[str, Tree], report: Tree) -> None:
        self._runs, self._about, self._report = runs, about, report
        self._latest: dict[str, Tree] = {}

    def add(self, event: Event) -> None:
        if isinstance(event, Finished):
            self._latest.pop(event.key, None)
        else:
            self._latest |= {key: rows[-1] for key, rows in event.scores.items()}

    def lines(self) -> list[str]:
        """One for each scenario and seed. The progress bar calls this from its own thread."""
        latest, groups = self._latest.copy(), dict[str, list[str]]()
        for key, run in self._runs:
            if row := latest.get(key):
                record = self._about[key] | {"metrics": row}
                name = scores.leading_metric(record, self._report)
                is_percent = scores.describe(name, record).percent
                score = f"{row[name]:.1%}" if is_percent else f"{row[name]:.3f}"
                round = f"round {row['round']} of {run.training.epochs}"
                where = f"{run.scenario}, seed {run.seed}, {round}, {name}"
                groups.setdefault(where, []).append(f"{run.label} {score}")
        return [f"{where}: {', '.join(said)}" for where, said in groups.items()]
