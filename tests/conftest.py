import pytest

import hatch_build
from tests.support.logged_faults import logged_faults  # noqa: F401


def pytest_sessionstart(session):
    if hasattr(session.config, "workerinput"):
        return  # pytest-xdist has checked in its main process.
    if hatch_build.binaries() and not hatch_build.is_current():
        raise pytest.UsageError("The compiled core is stale. Run scripts/build, or test with scripts/test.")
