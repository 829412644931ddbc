"""Where stacks of runs are trained: in this process, on Ray, or on Flower's runtime."""

# Here, and not in `select`, so that a wrong name is refused without waiting for torch.
ENGINES = {  # by name, so that Ray and Flower are imported only when they are used
    "flower": "lapfed.engines.flower.launch:train_on_flower",
    "ray": "lapfed.engines.ray.engine:train_on_ray",
    "local": "lapfed.engines.local:train_locally",
}
