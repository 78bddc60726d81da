"""TensorBoard, the console, plots and video."""
