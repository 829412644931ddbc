"""Read data, prepare it for a model, divide it among sources, and corrupt it."""
