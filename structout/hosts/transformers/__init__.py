"""Runs a model of transformers: for the decoding loop, through `model.generate`, or to score given answers."""
