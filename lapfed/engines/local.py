"""The `local` engine, which trains in this process."""

from lapfed.data.preprocess.embedding import embedding_on
from lapfed.harness.server import serve_in_process
from lapfed.harness.stack import Stack
from lapfed.interfaces.dataset import Dataset
from lapfed.training.hardware import Hardware

from .base import Events


def train_locally(stacks: list[Stack], datasets: dict[str, Dataset], hardware: Hardware) -> Events:
    for stack in stacks:
        device = hardware.client_device if stack.is_federated else hardware.server_device
        with embedding_on(device):
            yield from serve_in_process(stack, datasets[stack.data], {"device": device})
