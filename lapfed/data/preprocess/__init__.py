"""Turn what was read into labels, sources and a model's inputs."""
