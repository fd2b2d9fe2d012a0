"""The import hook, and the modules that it makes from the table in ``modules``."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import importlib.abc
import importlib.machinery
import pkgutil
from types import ModuleType
from typing import Any

from graphc.compat import flags
from graphc.compat.modules import EXTRAS, SOURCES, UNAVAILABLE


def _sources(path: str) -> list[ModuleType]:
    return [importlib.import_module(f"graphc.{source}".rstrip(".")) for source in SOURCES[path]]


def _nearest(name: str, choices: Any) -> str:
    close = difflib.get_close_matches(name, choices, n=1, cutoff=0.4)
    return f"; the nearest that it has is {close[0]}" if close else ""


class TheanoModule(ModuleType):
    """Looks a name up among its own extras, then in graphc's modules, then among its submodules."""

    def _find(self, name: str) -> Any:
        path = self.__name__
        if name in EXTRAS.get(path, {}):
            meaning = EXTRAS[path][name]
            return pkgutil.resolve_name(meaning) if isinstance(meaning, str) else meaning
        for source in _sources(path):
            found = getattr(source, name, source)
            if not isinstance(found, ModuleType) and found is not Any:
                return found
        raise LookupError(name)

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [
                known for known in dir(self) if not known.startswith("_") and hasattr(self, known)
            ]
        try:
            if name.startswith("__") and name != "__version__":
                raise AttributeError(name)
            vars(self)[name] = found = self._find(name)
            return found
        except LookupError:
            if f"{self.__name__}.{name}" in SOURCES:
                return importlib.import_module(f"{self.__name__}.{name}")
        raise AttributeError(f"graphc has no {self.__name__}.{name}{_nearest(name, dir(self))}")

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing ``theano.tensor.var`` must not hide the function of that name."""
        with contextlib.suppress(LookupError):
            value = self._find(name) if isinstance(value, TheanoModule) else value
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        found = [name for source in _sources(self.__name__) for name in dir(source)]
        return sorted({*found, *EXTRAS.get(self.__name__, ())})


class TheanoFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        if fullname.partition(".")[0] != "theano":
            return None
        if fullname not in SOURCES:
            why = UNAVAILABLE.get(fullname) or _nearest(fullname, SOURCES)
            raise ModuleNotFoundError(f"graphc has no {fullname}{why}", name=fullname)
        return importlib.machinery.ModuleSpec(fullname, self, origin=__file__, is_package=True)

    def create_module(self, spec: Any) -> ModuleType:
        return TheanoModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = __file__
        if module.__name__ == "theano":
            flags.apply()  # only now, as programs set THEANO_FLAGS just before they import it
