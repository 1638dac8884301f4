"""Race an engine against its peers, and write its tables into docs/benchmarks/."""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

# A suite is a module here that has a `run(options)`, which gives Markdown.
SUITES = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(" in path.read_text("utf-8"))
# These make OpenBLAS use older kernels, which slows NumPy and the peers. They are read when it loads.
SLOW_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def main() -> None:
    if any(name in os.environ for name in SLOW_SETTINGS):
        environment = {name: value for name, value in os.environ.items() if name not in SLOW_SETTINGS}
        sys.exit(subprocess.run([sys.executable, "-m", "benchmarks", *sys.argv[1:]], env=environment).returncode)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument(
        "--tables", type=Path, help="a folder of Parquet tables with a manifest.csv (name, task, target)"
    )
    parser.add_argument("--only", help="run the cases that match this regular expression, and leave the docs alone")
    parser.add_argument("--peers", help="race the peers that match this regular expression, and leave the docs alone")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=4, help="repeat a race until it has taken this long")
    options = parser.parse_args()

    from benchmarks.report import publish

    text = import_module(f"benchmarks.{options.suite}").run(options)
    print(text)
    if not options.only and not options.peers:
        publish(options.suite, text)


if __name__ == "__main__":
    main()
