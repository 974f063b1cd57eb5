import os

import hatch_build
from tests.support.logged_faults import logged_faults  # noqa: F401

_UNCOMPILED = "ignore:structout's core is not compiled"


def pytest_configure(config):
    """A stale build would hide an edit to the core. Without it the sources run as they are, so no test has to wait."""
    if not hasattr(config, "workerinput") and not hatch_build.is_current():  # pytest-xdist's workers come later.
        hatch_build.remove_build()
    if not hatch_build.binaries():
        config.addinivalue_line("filterwarnings", _UNCOMPILED)
        os.environ["PYTHONWARNINGS"] = _UNCOMPILED


def pytest_report_header():
    return "structout's core: " + ("compiled" if hatch_build.binaries() else "plain Python; scripts/build compiles it")
