"""Run the benchmarks and print them as Markdown: ``python -m benchmarks [TOPIC...]``."""

import argparse
from importlib import import_module
from pathlib import Path

TOPICS = [
    "regressions",
    "mixed",
    "models",
    "families",
    "mixtures",
    "classifiers",
    "sampling",
]
HEADER = "| Work | Peer | pmmle | Peer's time | Ratio | Goal | Check |\n" + "| --- " * 7 + "|"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", default=TOPICS, help=f"any of {', '.join(TOPICS)}")
    parser.add_argument("--only", default="", help="run only the work whose name holds this text")
    parser.add_argument("--reference", type=Path, help="folder with answers.json and its data sets")
    options = parser.parse_args()
    # Modules ask this before they start a piece of work.
    options.wanted = lambda work: options.only.lower() in work.lower()
    for topic in options.topics:
        print(f"\n### {topic.capitalize()}\n\n{HEADER}")
        for comparison in import_module(f"benchmarks.{topic}").comparisons(options):
            print(comparison.row(), flush=True)
