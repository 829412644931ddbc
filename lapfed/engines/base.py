"""What every engine provides."""

from collections.abc import Callable, Generator

from lapfed.harness.messages import Event
from lapfed.harness.stack import Stack
from lapfed.interfaces.dataset import Dataset
from lapfed.training.hardware import Hardware

Events = Generator[Event, None, None]
Engine = Callable[[list[Stack], dict[str, Dataset], Hardware], Events]
"""It trains the stacks. Closing the generator stops all that it started."""
