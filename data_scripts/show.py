"""Inspect every split of a task, downloading it if need be: python data_scripts/show.py mnli"""

import argparse

from bai_min.commands.data import describe
from bai_min.output.messages import run_command
from bai_min.reader import read_pairs
from bai_min.reader.download import task_files
from bai_min.reader.tasks import TASKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--split", action="append", default=[], help="only this; may be repeated")
    parser.add_argument("--data-dir", help="default: BAI_DATA, or else your cache folder")
    args = parser.parse_args()
    task = TASKS[args.task]
    for split, path in task_files(task, args.data_dir, only=args.split).items():
        print(f"== {task.name} {split}\n{describe(read_pairs(path, task))}\n")


if __name__ == "__main__":
    run_command(main)
