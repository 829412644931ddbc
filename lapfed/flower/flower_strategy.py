"""Flower's strategies as members of a comparison. Flower is imported only when one is used."""

import inspect
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_serializer, field_validator, model_validator

from lapfed.errors import InputError, unknown
from lapfed.interfaces.site import Site, TrainingSite
from lapfed.interfaces.strategy import Federated, Federation, Round, State
from lapfed.plugins import loading, user_code
from lapfed.strategies.fedprox import train_near_start
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

if TYPE_CHECKING:
    from flwr.serverapp.strategy import Strategy

    from .driver import FlowerDriver


@dataclass
class FlowerState(State):
    driver: "FlowerDriver"
    train_losses: dict[int, float]
    configs: dict[int, Tree]


class FlowerStrategy(Federated[FlowerState]):
    """Any Flower strategy. Name it as "module:Class", with its arguments as settings."""

    name = "flower"

    strategy: Any
    """A "module:Class" name, a class, or an instance, which each run copies."""
    settings: dict[str, Any] = Field({})

    @field_validator("strategy")
    @classmethod
    def _find(cls, named: Any, info: ValidationInfo) -> Any:
        from flwr.serverapp.strategy import Strategy

        found = loading.find_object(named, info.context) if isinstance(named, str) else named
        if not issubclass(found if isinstance(found, type) else type(found), Strategy):
            raise InputError(f"{named} is not a strategy of flwr.serverapp.strategy")
        return found

    @model_validator(mode="after")
    def _can_be_made(self) -> Self:
        from .fake_grid import seeded_globals

        arguments = inspect.signature(self._class).parameters
        if all(argument.kind != argument.VAR_KEYWORD for argument in arguments.values()):
            for key in self.settings.keys() - arguments.keys():
                raise unknown("key", key, arguments)
        try:
            with seeded_globals(np.random.default_rng(0)):
                self._make()
        except Exception as error:
            raise InputError(
                f"cannot make {self._class.__name__}: {user_code.describe(error)}"
            ) from None
        return self

    @field_serializer("strategy")
    def _as_name(self, _: Any) -> str:
        return f"{self._class.__module__}:{self._class.__qualname__}"

    @property
    def _class(self) -> type["Strategy"]:
        return self.strategy if isinstance(self.strategy, type) else type(self.strategy)

    def overrides(self, method: str) -> bool:  # type: ignore[override]
        """Each of these costs time, so only a Flower strategy that can need it has it."""
        from flwr.serverapp.strategy import FedAvg, FedProx

        kind = self._class
        if method == "reweigh":
            return kind.aggregate_evaluate is not FedAvg.aggregate_evaluate
        if method == "train":
            is_plain = issubclass(kind, FedAvg) and not issubclass(kind, FedProx)
            return not (is_plain and _is_flowers(kind.configure_train))
        return super().overrides(method)

    def setting_names(self) -> set[str]:
        return set(inspect.signature(self._class).parameters)

    def replace(self, **changes: Any) -> Self:
        return super().replace(settings=self.settings | changes)

    def _make(self) -> "Strategy":
        if isinstance(self.strategy, type):
            return self._class(**self.settings)
        made: Strategy = deepcopy(self.strategy)
        vars(made).update(self.settings)
        return made

    def init(self, federation: Federation) -> FlowerState:
        from .driver import FlowerDriver
        from .fake_grid import seeded_globals

        with seeded_globals(federation.rng):
            driver = FlowerDriver(self._make(), federation.sizes, federation.layout)
        return FlowerState(federation.sizes / federation.sizes.sum(), driver, {}, {})

    def select(self, state: FlowerState, round: Round) -> Array:
        state.configs = state.driver.configure(round)
        return np.array(list(state.configs), int)

    def brief(self, state: FlowerState, round: Round) -> dict[int, Tree]:
        return {s: {"mu": config.get("proximal-mu", 0.0)} for s, config in state.configs.items()}

    def prepare(self, site: Site) -> None:
        from flwr.serverapp.strategy import QFedAvg

        # The loss costs a pass over the rows, and of Flower's own strategies only QFedAvg uses it.
        if not _is_flowers(self._class) or self._class is QFedAvg:
            site.reply["train_loss"] = site.losses().mean().item()

    def train(self, site: TrainingSite) -> None:
        train_near_start(site, site.payload.get("mu", 0.0))

    def collect(self, state: FlowerState, source: int, reply: Tree) -> None:
        state.train_losses[source] = reply["train_loss"]

    def aggregate(self, state: FlowerState, round: Round, models: Array) -> Array:
        return state.driver.aggregate(round, models, state.train_losses)

    def reweigh(self, state: FlowerState, sources: Array, losses: Array) -> None:
        state.driver.evaluate(sources, losses)


def _is_flowers(code: object) -> bool:
    return code.__module__.startswith("flwr.")
