"""A pytest plugin. structout survives an engine's error and a fault of its own, and only logs them; a test must not."""

import logging

import pytest

_SIGNS = ("computed without the engine", "an internal fault")


class _Collector(logging.Handler):
    def __init__(self):
        super().__init__()
        self.faults = []

    def emit(self, record):
        if any(sign in record.getMessage() for sign in _SIGNS):
            self.faults.append(record.getMessage())

    def take(self):
        """The messages so far, which then no longer fail the test."""
        taken, self.faults = self.faults, []
        return taken


@pytest.fixture(autouse=True)
def logged_faults():
    """A test that expects such a message asks for this fixture, and calls `take`."""
    collector, logger = _Collector(), logging.getLogger("structout")
    logger.addHandler(collector)
    yield collector
    logger.removeHandler(collector)
    assert not collector.faults
