"""Keep a Ray that lapfed starts to this machine."""

import os

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray then takes 127.0.0.1 as its address, rather than looking for a route to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Workers are niced by default, so that any other work on the machine starves them.
    "RAY_worker_niceness": "0",
}


def stay_local() -> None:
    """Call before `ray.init` starts a cluster of its own."""
    os.environ.update(ENVIRONMENT)
    from ray._private import node, ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False  # read at import, which may have come first
    # The API server asks cloud metadata addresses where it is running, even with the dashboard
    # and usage statistics off. No setting stops that, and nothing here needs the server.
    node.Node.start_api_server = _do_not_start  # type: ignore[method-assign]


def _do_not_start(*args: object, **kwargs: object) -> None:
    pass
