"""What every engine provides."""

from collections.abc import Generator
from typing import Protocol

from lapfed.harness.messages import Event
from lapfed.harness.stack import Stack
from lapfed.interfaces.dataset import Dataset
from lapfed.training.hardware import Hardware

Events = Generator[Event, None, None]


class Engine(Protocol):
    def __call__(
        self, stacks: list[Stack], datasets: dict[str, Dataset], hardware: Hardware, /
    ) -> Events:
        """Train the stacks. Closing the generator stops all that it started."""
