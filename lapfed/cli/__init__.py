"""The entry points: the `lapfed` command, and the ServerApp that `flwr run` starts."""
