"""The ClientApp. Each SuperNode is the source with its partition id."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from lapfed.engines.ray.local_only import stay_local

from . import node, serialization

# Flower imports this module just before it starts Ray, so a bare `flwr run` stays local too.
stay_local()

app = ClientApp()


@app.query("identify")
def identify(message: Message, context: Context) -> Message:
    identity = {"source": _source(context), "nodes": int(context.node_config["num-partitions"])}
    return Message(serialization.encode(identity), reply_to=message)


@app.query()
@app.train()
@app.evaluate()
def answer(message: Message, context: Context) -> Message:
    return Message(node.reply(_source(context), message.content), reply_to=message)


def _source(context: Context) -> int:
    return int(context.node_config["partition-id"])
