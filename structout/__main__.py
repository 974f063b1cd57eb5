import sys

from structout.cli import main

sys.exit(main())
