"""Requires PyGraphviz from Python 3.14 on, unless that Python is free-threaded.

PyGraphviz has no free-threaded wheel, and no environment marker tells the two builds apart.
"""

import sys
import sysconfig

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ReportHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, list[str]]) -> None:
        if sys.version_info >= (3, 14) and not sysconfig.get_config_var("Py_GIL_DISABLED"):
            build_data["dependencies"].append("pygraphviz>=2.0.4; platform_machine != 'ARM64'")
