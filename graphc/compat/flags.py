"""``THEANO_FLAGS``, ``.theanorc``, and the settings and tags that only Theano has."""

from __future__ import annotations

import configparser
import contextlib
import os
import re
import warnings
from collections.abc import Iterable
from typing import Any

from graphc.compile import Mode
from graphc.config import anything, boolean, change_flags, config, device_name, parse_flags
from graphc.opt.rule import known_tags

__all__ = ["change_flags", "config"]

_IGNORED = {
    "allow_gc": True, "base_compiledir": "", "blas.ldflags": "", "cast_policy": "custom", "compiledir": "",
    "contexts": "", "cuda.root": "", "cxx": "", "dnn.enabled": "False", "exception_verbosity": "low",
    "force_device": False, "gcc.cxxflags": "", "gpuarray.preallocate": 0.0, "int_division": "int",
    "lib.cnmem": 0.0, "linker": "cvm", "nvcc.fastmath": False, "nvcc.flags": "", "on_opt_error": "raise",
    "on_shape_error": "warn", "openmp": False, "optimizer_verbose": False, "print_active_device": False,
    "print_test_value": False, "profile_memory": False, "reoptimize_unpickled_function": False,
    "scan.allow_gc": False, "traceback.limit": 8, "warn.ignore_bug_before": "all", "warn.round": False,
    "warn.subtensor_merge_bug": False, "warn_float64": "ignore",
}  # fmt: skip
_TAGS = {
    "local_elemwise_fusion": "fusion", "elemwise_fusion": "fusion", "gpuarray": "gpu", "gpu_opt": "gpu",
    "BlasOpt": "blas", "scan": "loops", "local_remove_all_assert": "remove_assertion",
}  # fmt: skip


def _translate_tags(tags: Iterable[str]) -> list[str]:
    """Theano's other rules have no counterpart, so there is nothing to include or exclude."""
    return [tag for tag in (_TAGS.get(given, given) for given in tags) if tag in known_tags()]


def _device(value: Any) -> str:
    return "auto" if re.fullmatch(r"(gpu|cuda)\d*", str(value)) else device_name(value)


def _rebuild_mode(name: str) -> Any:
    def convert(value: Any) -> Any:
        tags = [tag for tag in str(value).split(":") if tag]
        if name == "optimizer":
            config.mode = Mode("auto", str(value))
        elif tags:
            from graphc.compile import get_default_mode

            config.mode = getattr(get_default_mode(), name.removeprefix("optimizer_"))(*tags)
        return value

    return convert


def declare_settings() -> None:
    for name, default in _IGNORED.items():
        config.declare(
            name,
            default,
            boolean if isinstance(default, bool) else anything,
            "Accepted and ignored.",
        )
    for name, default in (
        ("optimizer", "fast_run"),
        ("optimizer_including", ""),
        ("optimizer_excluding", ""),
    ):
        config.declare(name, default, _rebuild_mode(name), "Changes `config.mode`.")
    config.declare(
        "device", config.device, _device, "Where kernels run; `gpu` and `cuda` mean `auto`."
    )
    Mode.translate_tags = staticmethod(_translate_tags)


def _read_files() -> dict[str, str]:
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, inline_comment_prefixes=("#", ";")
    )
    parser.optionxform = str  # type: ignore[assignment]
    paths = os.environ.get("THEANORC", os.pathsep.join(["~/.theanorc", "~/.theanorc.txt"]))
    for path in paths.split(os.pathsep):
        with (
            contextlib.suppress(OSError),
            open(os.path.expanduser(path), encoding="utf-8-sig") as file,
        ):
            parser.read_string("\n".join(["[global]", *map(str.strip, file)]), path)
    given = {
        name if section == "global" else f"{section}.{name}": value.strip("\"'")
        for section in parser.sections()
        for name, value in parser.items(section)
    }
    # A file's keys may be in any case, as in `floatx = float32`.
    spelling = {setting.name.lower(): setting.name for setting in config.settings()}
    return {spelling.get(name.lower(), name): value for name, value in given.items()}


def apply() -> None:
    """Read Theano's settings. The environment overrides the files, and ``GRAPHC_FLAGS`` both."""
    given = {**_read_files(), **parse_flags(os.environ.get("THEANO_FLAGS", ""))}
    known = {setting.name for setting in config.settings()}
    own = parse_flags(os.environ.get("GRAPHC_FLAGS", ""))
    for name in sorted(given, key=lambda name: (name != "mode", name != "optimizer")):
        if name not in known:
            config.declare(name, given[name], anything, "Accepted and ignored.")
        elif name not in own and (name, given[name]) != (
            "device",
            "cpu",
        ):  # Theano's cpu ran compiled code too
            setattr(config, name, given[name])


class _Setting:
    """An entry of Theano's list of settings."""

    def __init__(self, fullname: str) -> None:
        self.fullname = fullname

    def __get__(self, *_: Any) -> Any:
        return getattr(config, self.fullname)

    def __set__(self, _: Any, value: Any) -> None:
        setattr(config, self.fullname, value)


def __getattr__(name: str) -> Any:
    if name != "_config_var_list":
        raise AttributeError(name)
    return [_Setting(setting.name) for setting in config.settings()]
