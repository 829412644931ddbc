"""Trees of arrays as the content of Flower's messages."""

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from lapfed.utils.trees import Tree, flatten, unflatten

IDENTIFY = "query.identify"
"""Asks a node which source it is."""
MESSAGE_TYPES = {
    "describe": "query",
    "rows": "query",
    "answer": "query",
    "examine": "evaluate",
    "fit": "train",
    "loss": "evaluate",
}


def encode(tree: Tree) -> RecordDict:
    skeleton, arrays = flatten(tree)
    return RecordDict(
        {
            "skeleton": ConfigRecord({"json": skeleton}),
            "arrays": ArrayRecord({key: Array(array) for key, array in arrays.items()}),
        }
    )


def decode(content: RecordDict) -> Tree:
    arrays = {key: array.numpy() for key, array in content.array_records["arrays"].items()}
    return unflatten(str(content.config_records["skeleton"]["json"]), arrays)
