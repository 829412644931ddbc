"""The `flower` engine, which runs on Flower's Simulation Runtime."""
