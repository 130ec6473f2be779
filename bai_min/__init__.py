"""BAI: find the hidden environments in a training set, then train a model that holds in all.

The method is in data.py, stratify.py, irm.py, train.py and evaluate.py. Start with train.py.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

__all__ = ["METHODS", "InputError", "Options", "Pairs", "fit", "open_run"]

# {where it is: the paths that also lead there}. A path is a module, or module:name, and "" is
# this package. Beside the public names, these keep the programs of earlier releases working.
_PATHS = {
    "data": "pairs :Pairs :InputError run.devices:to_device",
    "output.atomic": "atomic",
    "output.messages": "messages",
    "output.plots": "plots",
    "output.tables": "tables",
    "shortcuts.causal": "causal",
    "shortcuts.environment_report": "environments",
    "shortcuts.overlap": "overlap",
    "shortcuts.pictures": "output.plots:label_by_overlap,environments",
    "shortcuts.planting": "data:plant,planted_word",
    "shortcuts.toy": "toy",
    "reader.download": "download",
    "reader.formats": "formats",
    "reader.labelled": "reader:UNOFFICIAL_PAWS",
    "reader.labels": "reader:MAX_CLASSES",
    "reader.lists": "data:checked",
    "reader.predictions": "predictions",
    "reader.tasks": "tasks",
    "reader.text": "reader:MAX_LINE",
    "run.devices": "devices",
    "run.encoders": "encoders",
    "run.folder": "store run:read_tensors,read_partitions",
    "run.options": "options :Options",
    "run.results": "results :open_run",
    "run.speed": "speed",
    "run.splits": "data:load_splits,class_names,prepare,sample,hold_out",
    "run.stratifiers": "stratify:kmeans,confidences run:with_genre",
    "run.watcher": "stage run.watcher:Stage=Watcher",
    "methods": ":METHODS",
    "methods.baselines": "baselines stratify:eiil_matrix",
    "methods.plus": "plus",
    "experiments.command": "experiments:main,rows_of,NAMES,Rows",
    "experiments.over_seeds": "findings",
    "experiments.paper": "paper",
    "experiments.sharing": "runner",
    "commands.data": "describe",
    "commands.evaluate": "cli commands.evaluate:evaluate_command=main",
    "commands.fit": "api :fit",
    "commands.train": "commands.evaluate:train_command=main",
}
_MODULES = {path: new for new in _PATHS for path in _PATHS[new].split() if ":" not in path}
_NAMES = {
    (path.split(":")[0], name.split("=")[0]): (new, name.split("=")[-1])
    for new in _PATHS
    for path in _PATHS[new].split()
    if ":" in path
    for name in path.split(":")[1].split(",")
}


def _forward(module: str, name: str) -> Any:
    # On demand, so that `python -m bai_min.train` does not find itself imported already.
    if not module and name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if (module, name) not in _NAMES:
        raise AttributeError(f"module {f'{__name__}.{module}'.strip('.')!r} has no {name!r}")
    home, name = _NAMES[module, name]
    return getattr(import_module(f"{__name__}.{home}"), name)


class _Finder(SourceFileLoader):
    """Imports a module by its old path, and gives a module the names that have left it."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, short = name.partition(".")
        if package == __name__ and short in _MODULES:
            return ModuleSpec(name, cls(name, ""))
        if package == __name__ and any(short == module for module, _ in _NAMES):
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin:
                spec.loader = cls(name, spec.origin)
            return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        short = self.name.partition(".")[2]
        if short in _MODULES:
            sys.modules[self.name] = import_module(f"{__name__}.{_MODULES[short]}")
        else:
            vars(module)["__getattr__"] = partial(_forward, short)
            super().exec_module(module)


def __getattr__(name: str) -> Any:
    return _forward("", name)


sys.meta_path.insert(0, _Finder)
