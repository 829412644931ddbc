"""Group runs into stacks.

A stack's width and threads change rounding, so the plan depends on the runs and the machine, and
never on the number of workers.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod

from lapfed.experiment.expand import Run
from lapfed.experiment.run_key import RunKeys
from lapfed.interfaces.dataset import Dataset
from lapfed.interfaces.strategy import Mixed
from lapfed.training.architecture import Architecture
from lapfed.utils.limits import check_memory

from .aggregation import needs_all_models
from .stack import Member, Stack

CORRUPT_BYTES = 600e6  # the corrupted inputs that one stack may hold
THREADED_FROM = 50_000  # weights; a smaller dense model's products are too short to share out
MOST_CLIENT_THREADS = 4  # further cores do better on other clients


@dataclass(frozen=True)
class Limits:
    width: int
    values: int
    """Of all members' models together."""
    input_bytes: float
    """Of one step, over all the clients that train together."""
    across_seeds: bool


CPU = Limits(width=24, values=400_000, input_bytes=2.6e6, across_seeds=False)
"""What stays in the cache. Seeds share no product, so they are better spread over cores."""
WIDE = Limits(width=96, values=4_000_000, input_bytes=256e6, across_seeds=True)
"""For a GPU or Flower, where each kernel or message has a high fixed cost."""


def plan(
    runs: dict[str, Run], keys: RunKeys, datasets: dict[str, Dataset], limits: Limits, cpus: int
) -> list[Stack]:
    """Stacks for these runs, by key, with the longest first."""
    groups: dict[object, list[Member]] = defaultdict(list)
    for member in _members(runs, keys):
        groups[_stackable_with(_first(member), limits)].append(member)

    architectures: dict[object, Architecture] = {}
    parts = []
    for group in groups.values():
        run = _first(group[0])
        dataset = datasets[run.conditions.data.identity]
        if (built := _build_key(run)) not in architectures:
            architectures[built] = Architecture.of(
                run.model, run.training, dataset.shape, dataset.classes
            )
        room = _room(run, architectures[built], limits)
        parts += [(part, architectures[built], dataset) for part in _cut(group, room, dataset)]

    stacks = [_stack(*part, limits, cpus=max(1, cpus // len(parts))) for part in parts]
    return sorted(stacks, key=lambda s: -estimated_seconds(s, datasets[s.data]))


def _members(runs: dict[str, Run], keys: RunKeys) -> list[Member]:
    """One for each distinct training.

    Clean inputs come first, so that they stand for an oracle and alike inputs lie together.
    Among those, oracles come last, where a step that they skip can leave them out.
    """
    members: dict[str, Member] = defaultdict(dict)
    for key in sorted(runs, key=lambda key: (_inputs(runs[key]), runs[key].strategy.oracle)):
        members[keys.of_training(runs[key])][key] = runs[key]
    return list(members.values())


def _stack(
    part: list[Member], architecture: Architecture, dataset: Dataset, limits: Limits, cpus: int
) -> Stack:
    is_small = architecture.dense and architecture.values < THREADED_FROM
    threads = 1 if is_small else cpus
    if _first(part[0]).is_federated:
        threads = min(threads, MOST_CLIENT_THREADS)
    copies = sum(_models_held(_first(member)) for member in part)
    corrupt = max(_corrupt_bytes(_first(member), dataset) for member in part)
    needed = 4 * architecture.values * copies + corrupt
    check_memory(
        needed, f"scenario {_first(part[0]).scenario!r}, with its sources' models and rows,"
    )
    by_models = _room(_first(part[0]), architecture, limits) // len(part)
    by_inputs = int(limits.input_bytes / _step_bytes(part, dataset))
    clients_at_once = max(1, min(by_models, by_inputs))
    return Stack(tuple(part), architecture, dataset.digest, threads, clients_at_once)


def _models_held(run: Run) -> float:
    """At once, by the server. A plain average needs no more than one."""
    if not run.is_federated:
        return 1
    sources = run.conditions.partition.sources
    kept = (run.training.shared_optimizers or sources) * run.training.keep_optimizer
    return 1 + 5 * needs_all_models(run) * sources * run.training.participation + 2 * kept


def estimated_seconds(stack: Stack, dataset: Dataset) -> float:
    """On one core, roughly: enough to order stacks, and to tell whether Ray is worth starting."""
    training, architecture = stack.training, stack.architecture
    rows = _rows_per_source(stack.runs[0], dataset) * len(stack.sources) * training.epochs
    steps = max(rows / training.batch_size, len(stack.sources) * training.epochs)
    if stack.is_federated:
        sampled = len(stack.sources) * training.epochs * training.participation
        share = training.participation * training.local_epochs
        steps = sampled * training.local_steps if training.local_steps else steps * share
        rows = steps * training.batch_size if training.local_steps else rows * share
    reuse = 1 if architecture.dense else 30  # convolutions and recurrences reuse each weight
    return (
        steps * (8e-4 if stack.has_own_loop else 2e-4)
        + stack.width * rows * architecture.values * reuse * 4e-11
    )


def _first(member: Member) -> Run:
    return next(iter(member.values()))


def _inputs(run: Run) -> tuple[str, str]:
    """Equal for runs that see the same inputs."""
    on_inputs = [c for c in run.conditions.corruptions if c.overrides("inputs")]
    return run.conditions.split_key, f"{on_inputs} {run.scenario}" if on_inputs else ""


def _build_key(run: Run) -> tuple[str, ...]:
    return run.conditions.data.identity, run.model.name, repr(run.model), repr(run.training)


def _stackable_with(run: Run, limits: Limits) -> object:
    family = run.is_federated, isinstance(run.strategy, Mixed), run.strategy.overrides("train")
    asks_in_seeds_order = run.training.participation < 1 or run.training.shared_optimizers
    across_seeds = limits.across_seeds and not asks_in_seeds_order
    rows = run.conditions.partition.sources if across_seeds else run.conditions.split_key
    return family, _build_key(run), rows


def _room(run: Run, architecture: Architecture, limits: Limits) -> int:
    """How many copies of a model can train as one."""
    fitting = min(limits.width, limits.values // architecture.values)
    return max(fitting, 1) if architecture.dense and not run.strategy.overrides("train") else 1


def _rows_per_source(run: Run, dataset: Dataset) -> float:
    pooled = len(dataset.y_train) * run.conditions.data.train_fraction
    return pooled / run.conditions.partition.sources


def _step_bytes(part: list[Member], dataset: Dataset) -> float:
    """The inputs of one client's step."""
    run, versions = _first(part[0]), {_inputs(_first(member)) for member in part}
    rows = min(run.training.batch_size, _rows_per_source(run, dataset))
    return 4 * prod(dataset.shape) * rows * len(versions)


def _cut(group: list[Member], room: int, dataset: Dataset) -> Iterator[list[Member]]:
    """Cut a group into stacks of about equal width that fit in `room` and in memory."""
    width = ceil(len(group) / ceil(len(group) / room))
    part: list[Member] = []
    held: dict[tuple[str, str], float] = {}
    for member in group:
        needs = {_inputs(_first(member)): _corrupt_bytes(_first(member), dataset)}
        is_full = sum((held | needs).values()) > max(CORRUPT_BYTES, sum(held.values()))
        if part and (len(part) == width or is_full):
            yield part
            part, held = [], {}
        part.append(member)
        held |= needs
    yield part


def _corrupt_bytes(run: Run, dataset: Dataset) -> float:
    conditions = run.conditions
    pairs = zip(conditions.corruptions, conditions.corrupted_sources, strict=True)
    sources = sum(
        len(corrupted_sources)
        for corruption, corrupted_sources in pairs
        if corruption.overrides("inputs")
    )
    return 4 * prod(dataset.shape) * _rows_per_source(run, dataset) * sources
