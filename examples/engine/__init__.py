"""A small inference engine, to show where structout goes in a real one. docs/embedding.md walks through it."""

from examples.engine.front import Engine, Stream

__all__ = ["Engine", "Stream"]
