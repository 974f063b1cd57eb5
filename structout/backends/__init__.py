"""The engines, behind one protocol. Nothing else imports an engine, and this does so only when one is asked for."""

from structout.backends.loading import BACKENDS, load_backend

__all__ = ["BACKENDS", "load_backend"]
