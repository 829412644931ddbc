"""Where the training runs: in this process, on Ray workers, or on Flower's runtime."""
