"""Finds modules by name, so that a new command, report format or paper needs no list edited.

Names that are stored in results or manifests are looked up in explicit tables instead, because
those must keep working when a module is renamed.
"""

import importlib
import pkgutil
from types import ModuleType

from allocbench.base.errors import unknown


def names(package: str) -> list[str]:
    """Return the public modules of a package, without importing them."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(m.name.replace("_", "-") for m in found if not m.name.startswith("_"))


def module(package: str, name: str, what: str) -> ModuleType:
    if name not in names(package):
        raise unknown(what, name, names(package))
    return importlib.import_module(f"{package}.{name.replace('-', '_')}")
