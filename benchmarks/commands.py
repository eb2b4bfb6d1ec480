"""The command line from start to finish: help, one file beside `import torch`, and many files.

python benchmarks/commands.py MODEL FOLDER [--files 1000]
"""

import argparse
import time
from pathlib import Path

from speed import finished

from simtl.audio import find_audio


def report(name, *command, repeats=3):
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        _, memory = finished(*command)
        runs.append((time.perf_counter() - start, memory))
    print("{:24}{:7.2f} s{:7.2f} GB".format(name, *min(runs)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=1000)
    options = parser.parse_args()
    files = find_audio(options.folder)[: options.files]
    caption = "-m", "simtl", "caption", "--model", options.model
    report("simtl --help", "-m", "simtl", "--help")
    report("import torch", "-c", "import torch")
    report("caption, one file", *caption, files[0])
    if len(files) > 1:
        report(f"caption, {len(files):,} files", *caption, *files, repeats=1)
