"""The same as `simtl ablate`."""

import sys

from simtl.cli.app import main

if __name__ == "__main__":
    sys.argv.insert(1, "ablate")
    main()
