"""Download and prepare tasks ahead of time: python data_scripts/download.py mnli fever qqp"""

import argparse

from bai_min.output.messages import run_command
from bai_min.reader.download import task_files
from bai_min.reader.tasks import TASKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--split", action="append", default=[], help="only this; may be repeated")
    parser.add_argument("--data-dir", help="default: BAI_DATA, or else your cache folder")
    args = parser.parse_args()
    for name in args.tasks:
        for split, path in task_files(TASKS[name], args.data_dir, only=args.split).items():
            print(f"{name} {split}: {path}")


if __name__ == "__main__":
    run_command(main)
