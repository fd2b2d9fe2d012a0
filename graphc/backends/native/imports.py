"""Calls out of a module go through addresses that are filled in once it is loaded.

So an object file has no undefined symbol, and needs neither a linker's tables nor global names.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence


def address_name(name: str) -> str:
    return f"{name}.address"


def imported(name: str, result: str, parameters: Sequence[str]) -> str:
    """Define a function that calls the one at the address. ``result`` may begin with a convention."""
    listed = ", ".join(f"{kind} %p{position}" for position, kind in enumerate(parameters))
    value, kind = "" if result == "void" else "%result", result.removeprefix("fastcc ")
    return f"""\
@{address_name(name)} = dso_local global ptr null
define internal {result} @{name}({listed}) alwaysinline {{
  %function = load ptr, ptr @{address_name(name)}
  {value and f"{value} = "}call {result} %function({listed}) nounwind
  ret {kind} {value}
}}
"""


def linked(source: str, symbol_of: Callable[[str], str]) -> str:
    """Have a linker fill a module's addresses in, with those of other modules' functions."""

    def bound(found: re.Match[str]) -> str:
        symbol = symbol_of(found[1])
        return (
            f"declare void @{symbol}()\n@{address_name(found[1])} = internal constant ptr @{symbol}"
        )

    return re.sub(
        rf"@(\S+){re.escape(address_name(''))} = dso_local global ptr null", bound, source
    )
