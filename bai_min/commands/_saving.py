"""The files that `evaluate` writes, and the checks that they replace nothing of the user's."""

import csv
from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from ..data import InputError, Pairs
from ..output._overwrite import _check_outputs
from ..output.messages import note
from ..reader.predictions import write_csv
from ..run.results import _columns_of

_OTHER_FORMATS = (
    ".xlsx .xlsm .xls .xlsb .ods .numbers .tsv .tab .json .jsonl .ndjson .parquet .pq .arrow "
    ".feather .orc .h5 .pkl .pickle .npy .npz .pt .safetensors .db .sqlite .xml .yaml .yml .html "
    ".md .pdf .docx .gz .bz2 .xz .zst .zip .tar .tgz .7z"
).split()


def _check_names(outputs: dict[str, str | None], inputs: Iterable[str | None]) -> None:
    """`outputs` is {flag: path}. Each must be no input, and promise no format but CSV."""
    _check_outputs(outputs, inputs)
    for flag, path in outputs.items():
        if path and Path(path).suffix.lower() in _OTHER_FORMATS:
            raise InputError(f"{flag} writes CSV, so {path} would mislead. End the name in .csv.")


def _check_replaceable(path: Path, header: list[str], answer_column: str) -> None:
    """A file may be replaced only if it holds earlier answers, and no column would be lost."""
    if not path.exists() or path.stat().st_size == 0:
        return
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        first_line = file.readline(100_000)
    columns = next(csv.reader([first_line.replace("\0", "")]), [])
    if answer_column not in columns:
        raise InputError(f"{path} holds something else. Choose another file to save to.")
    lost = [name for name in columns if name not in header]
    if lost:
        raise InputError(
            f"{path} has the column {lost[0]!r}, which would be lost. Choose another file to save "
            "to."
        )


def _rows_header(pairs: Pairs, classes: list[str], group: str | None) -> list[str]:
    """The columns of --save-rows. The groups keep the name that --group knows them by."""
    header = [*_columns_of(pairs), "prediction", *(f"p_{name}" for name in classes)]
    if group and "group" in pairs.extra:
        header.append("group" if group in header else group)
    return header


def _write_rows(
    path: Path, pairs: Pairs, logits: Tensor, classes: list[str], group: str | None
) -> None:
    columns = list(_columns_of(pairs).values())
    columns.append([classes[k] for k in logits.argmax(1).tolist()])
    columns += logits.softmax(1).double().round(decimals=6).T.tolist()
    if group and "group" in pairs.extra:
        columns.append(pairs.extra["group"])
    write_csv(path, _rows_header(pairs, classes, group), zip(*columns, strict=True))
    note(f"Wrote {len(pairs):,} rows to {path}.")
