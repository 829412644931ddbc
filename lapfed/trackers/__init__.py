"""Give the curves to TensorBoard, MLflow or Weights & Biases, if the experiment asks."""
