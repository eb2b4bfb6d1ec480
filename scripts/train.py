"""The same as `simtl train`."""

import sys

from simtl.cli.app import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
