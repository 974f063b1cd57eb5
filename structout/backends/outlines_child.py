"""A program that builds one outlines-core index, since that cannot be interrupted and has no limits of its own.

It reads a pickled vocabulary and a pickled regex, and writes a pickled index. Its arguments are the folder that has
outlines-core and its parent's process id. It imports nothing of structout, so that it starts at once.
"""

import os
import pickle
import sys
import time
from contextlib import suppress
from threading import Thread

MEMORY = 2 << 30
CPU_SECONDS = 120


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _limit_resources() -> None:
    with suppress(ImportError):  # Windows
        import resource

        for kind, most in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, CPU_SECONDS), (resource.RLIMIT_AS, MEMORY):
            with suppress(ValueError, OSError):  # the limit is lower already, or the system has none
                resource.setrlimit(kind, (most, most))


def _main() -> None:
    sys.path.append(sys.argv[1])
    from outlines_core import Index, Vocabulary

    Thread(target=_end_with, args=(int(sys.argv[2]),), daemon=True).start()
    _limit_resources()
    vocabulary = Vocabulary(*pickle.load(sys.stdin.buffer))
    pickle.dump(Index(pickle.load(sys.stdin.buffer), vocabulary), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # freeing the index would take a while


if __name__ == "__main__":
    _main()
