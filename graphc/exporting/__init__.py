"""Functions that run with no Python: a C entry point in this process, or a library for another."""

from graphc.exporting.entry_points import EntryPoint, entry_point
from graphc.exporting.libraries import Exported, export

__all__ = ["EntryPoint", "Exported", "entry_point", "export"]
