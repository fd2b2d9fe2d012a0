"""Settings: ``graphc.config``, ``GRAPHC_FLAGS`` and ``change_flags``."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Converter = Callable[[Any], Any]


def one_of(*choices: str) -> Converter:
    def convert(value: Any) -> str:
        if str(value) not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return str(value)

    return convert


def boolean(value: Any) -> bool:
    text = str(value).lower()
    if text not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("expected True or False")
    return text in ("true", "1", "yes", "on")


def count(value: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(value)):
        raise ValueError("expected a whole number, zero or more")
    return int(value)


def anything(value: Any) -> Any:
    return value


def device_name(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|opencl([0-9]+:[0-9]+)?|adopted[0-9]+", str(value)):
        raise ValueError("expected auto, cpu, opencl, or a platform and device as in opencl0:1")
    return str(value)


@dataclass(frozen=True)
class Setting:
    """One setting: its dotted name, its default, and how a value is checked."""

    name: str
    default: Any
    convert: Converter
    doc: str


class Config:
    """Settings as attributes. A dotted name such as ``opencl.schedule`` makes a section."""

    _prefix: str
    _settings: dict[str, Setting]

    def __init__(self, prefix: str = "", settings: dict[str, Setting] | None = None) -> None:
        vars(self).update(_prefix=prefix, _settings={} if settings is None else settings)

    def declare(self, name: str, default: Any, convert: Converter, doc: str) -> None:
        """Add a setting, or replace the declaration of one."""
        *sections, last = name.split(".")
        section = self
        for part in sections:
            child = Config(f"{section._prefix}{part}.", self._settings)
            section = vars(section).setdefault(part, child)
        self._settings[name] = Setting(name, default, convert, doc)
        vars(section)[last] = default

    def settings(self) -> list[Setting]:
        """List every declared setting."""
        return list(self._settings.values())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._prefix + name not in self._settings:
            raise self._unknown(name)
        section, rest = name.split(".", 1)
        return getattr(vars(self)[section], rest)

    def __setattr__(self, name: str, value: Any) -> None:
        setting = self._settings.get(self._prefix + name)
        if setting is None:
            raise self._unknown(name)
        section, _, rest = name.partition(".")
        if rest:
            setattr(vars(self)[section], rest, value)
            return
        try:
            vars(self)[name] = setting.convert(value)
        except ValueError as error:
            raise ValueError(f"config.{setting.name} cannot be {value!r}: {error}") from None

    def _unknown(self, name: str) -> AttributeError:
        close = difflib.get_close_matches(self._prefix + name, self._settings, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        return AttributeError(f"graphc has no setting {self._prefix + name!r}{hint}")

    def __str__(self) -> str:
        names = [name for name in self._settings if name.startswith(self._prefix)]
        return "\n".join(f"{n} = {getattr(self, n.removeprefix(self._prefix))}" for n in names)


def split_flags(text: str) -> list[str]:
    """Split at each comma that is not quoted."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace, lexer.whitespace_split = ",", True
    lexer.commenters = lexer.escape = ""
    try:
        return [item for item in lexer if item.strip()]
    except ValueError:
        raise ValueError(f"a quote is not closed in the flags {text!r}") from None


def parse_flags(text: str) -> dict[str, str]:
    """Read ``name=value`` pairs separated by commas."""
    flags = {}
    for item in split_flags(text):
        name, equals, value = item.partition("=")
        if not equals or not name.strip():
            raise ValueError(f"the flag {item.strip()!r} is not of the form name=value")
        flags[name.strip()] = value.strip()
    return flags


@contextlib.contextmanager
def change_flags(flags: Mapping[str, Any] | None = None, /, **named: Any) -> Iterator[None]:
    """Change settings inside a ``with`` block or a decorated function."""
    changes = {**(flags or {}), **named}
    previous = {name: getattr(config, name) for name in changes}
    try:
        for name, value in changes.items():
            setattr(config, name, value)
        yield
    finally:
        for name, value in previous.items():
            setattr(config, name, value)


config = Config()
config.declare(
    "floatX",
    "float64",
    one_of("float16", "float32", "float64"),
    "The dtype of `T.matrix()` and the like, and of a literal such as `0.1`.",
)
config.declare(
    "device",
    "auto",
    device_name,
    "`auto` uses a GPU or native code, `opencl0:1` names an OpenCL platform and device, and `cpu` uses only NumPy.",
)
config.declare("mode", "FAST_RUN", anything, "The default mode: a name or a `Mode`.")
config.declare(
    "compute_test_value",
    "off",
    one_of("off", "ignore", "warn", "raise"),
    "Unless `off`, ops run on `tag.test_value` as they are built. For a missing value: `ignore`, `warn` or `raise`.",
)
config.declare(
    "on_unused_input",
    "raise",
    one_of("raise", "warn", "ignore"),
    "What `function` does about an input that nothing needs: `raise`, `warn` or `ignore`.",
)
config.declare("profile", False, boolean, "Profile every function.")
config.declare("verify_ir", False, boolean, "Verify each program and kernel after every pass.")
config.declare("cache_dir", "", str, "The kernel cache's folder; empty means the user's cache.")
config.declare("cache_megabytes", 1024, count, "The kernel cache's size limit.")
config.declare("pool_megabytes", 512, count, "Memory kept for reuse between calls.")
config.declare(
    "plan_megabytes",
    16,
    count,
    "Memory in which each function remembers how to run the shapes that it has seen.",
)
config.declare(
    "threads",
    0,
    count,
    "The number of threads for native kernels. 0 means `OMP_NUM_THREADS`, or else the available cores.",
)
config.declare(
    "native.vectors",
    "auto",
    one_of("auto", "avx512", "avx2", "sse2", "neon"),
    "Compile for any processor with `avx512`, `avx2`, `sse2` or `neon`. `auto` compiles for this one.",
)
config.declare(
    "native.flush_bfloat16",
    False,
    boolean,
    "Let a product of two bfloat16 matrices take numbers below 1.2e-38 as 0. "
    "It is then up to twice as fast on AMD processors since Zen 4.",
)
config.declare(
    "opencl.schedule",
    "auto",
    one_of("auto", "cpu", "gpu"),
    "Lay out OpenCL kernels as for a `cpu` or a `gpu`. `auto` follows the device.",
)
config.declare(
    "opencl.pool_percent",
    25,
    count,
    "The share of a GPU's memory that may be kept for reuse, if that is above `pool_megabytes`.",
)
config.declare(
    "opencl.source_dir", "", str, "A folder that receives the source of each OpenCL program."
)

try:
    for _name, _value in parse_flags(os.environ.get("GRAPHC_FLAGS", "")).items():
        setattr(config, _name, _value)
except (AttributeError, ValueError) as _error:
    raise ValueError(f"in GRAPHC_FLAGS: {_error}") from None
