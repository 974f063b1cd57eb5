"""From a model's output back to its calls."""
