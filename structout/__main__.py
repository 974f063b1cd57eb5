import sys

from structout.cli import main

if __name__ == "__main__":  # A process that vLLM spawns imports this module again.
    sys.exit(main())
