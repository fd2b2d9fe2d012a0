"""``THEANO_FLAGS``, ``.theanorc``, and the settings and tags that only Theano has."""

from __future__ import annotations

import configparser
import contextlib
import difflib
import os
import struct
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphc.compile import Mode
from graphc.config import (
    anything,
    boolean,
    config as settings,
    device_name,
    one_of,
    parse_flags,
    split_flags,
)
from graphc.opt.rule import known_tags

_IGNORED = {
    "allow_gc": True, "assert_no_cpu_op": "ignore", "base_compiledir": "", "blas.ldflags": "",
    "cast_policy": "custom", "check_input": True, "compiledir": "", "compute_test_value_opt": "off",
    "contexts": "", "conv.assert_shape": True, "cuda.root": "", "cxx": "", "cycle_detection": "regular",
    "deterministic": "default", "dnn.conv.algo_bwd_data": "none", "dnn.conv.algo_bwd_filter": "none",
    "dnn.conv.algo_fwd": "small", "dnn.conv.precision": "as_input_f32", "dnn.enabled": "auto",
    "exception_verbosity": "low", "force_device": False, "gcc.cxxflags": "", "gpuarray.preallocate": 0.0,
    "init_gpu_device": "", "int_division": "int", "lib.amdlibm": False, "lib.cnmem": 0.0, "linker": "cvm",
    "nvcc.fastmath": False, "nvcc.flags": "", "on_opt_error": "raise", "on_shape_error": "warn",
    "openmp": False, "openmp_elemwise_minsize": 200000, "optimizer_verbose": False,
    "print_active_device": False, "print_test_value": False, "profile_memory": False,
    "profile_optimizer": False, "reoptimize_unpickled_function": False, "scan.allow_gc": False,
    "scan.allow_output_prealloc": True, "tensor.cmp_sloppy": 0, "traceback.limit": 8,
    "unittests.rseed": "666", "warn.ignore_bug_before": "all", "warn_float64": "ignore",
    **dict.fromkeys([f"warn.{bug}" for bug in (
        "argmax_pushdown_bug", "gpu_set_subtensor1", "identify_1pexp_bug", "inc_set_subtensor1",
        "inc_subtensor1_opt", "reduce_join", "round", "signal_conv2d_interface", "subtensor_merge_bug",
        "sum_div_dimshuffle_bug", "sum_sum_bug", "vm_gc_bug",
    )], False),
}  # fmt: skip
_TAGS = {
    "local_elemwise_fusion": "fusion", "elemwise_fusion": "fusion", "gpuarray": "gpu", "gpu_opt": "gpu",
    "BlasOpt": "blas", "scan": "loops", "local_remove_all_assert": "remove_assertion",
    "composite_elemwise_fusion": "fusion", "gpu_elemwise_fusion": "fusion", "inplace_opt": "inplace",
    "inplace_elemwise_optimizer": "inplace", "local_1msigmoid": "complement_of_sigmoid",
}  # fmt: skip


def _translate_tags(tags: Iterable[str]) -> list[str]:
    """Theano's other rules have no counterpart, so there is nothing to include or exclude."""
    return [tag for tag in (_TAGS.get(given, given) for given in tags) if tag in known_tags()]


def _device(value: Any) -> str:
    return "auto" if str(value).startswith(("gpu", "cuda")) else device_name(value)


class _TheanoConfig:
    """``graphc.config``, with Theano's meaning of ``device`` and Theano-PyMC's ``gcc__cxxflags``."""

    change_flags: Callable[..., contextlib.AbstractContextManager[None]]

    def __init__(self) -> None:
        vars(self).update(device="cpu", change_flags=change_flags)

    def __getattr__(self, name: str) -> Any:
        return getattr(settings, _dotted(name))

    def __setattr__(self, name: str, value: object) -> None:
        if name == "device":
            settings.device = "auto" if value == "cpu" else value  # Theano's cpu compiled too
            vars(self)[name] = value
        else:
            setattr(settings, _dotted(name), value)

    def __str__(self) -> str:
        return str(settings)


def _dotted(name: str) -> str:
    return name if name.startswith("_") else name.replace("__", ".")


class change_flags(contextlib.ContextDecorator):
    """Unlike graphc's, one of these may be entered again and again, even inside itself."""

    def __init__(
        self, flags: Mapping[str, object] | Iterable[tuple[str, object]] = (), /, **named: object
    ) -> None:
        self.changes = dict(flags or (), **named)
        self.previous: list[dict[str, object]] = []

    def __enter__(self) -> None:
        self.previous.append({name: getattr(config, name) for name in self.changes})
        try:
            _assign(self.changes)
        except ValueError:
            self.__exit__()
            raise

    def __exit__(self, *raised: object) -> None:
        if self.previous:  # PyMC3 3.11 leaves one twice, in place of the one around it
            _assign(self.previous.pop())


def _assign(values: Mapping[str, object]) -> None:
    for name, value in values.items():
        setattr(config, name, value)


config = _TheanoConfig()


def _test_values(value: object) -> str:
    return one_of("off", "ignore", "warn", "raise")("raise" if value == "pdb" else value)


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
        "device", settings.device, _device, "Where kernels run; `gpu` and `cuda` mean `auto`."
    )
    config.declare(
        "compute_test_value", config.compute_test_value, _test_values, "`pdb` means `raise`."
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
    return {
        name if section == "global" else f"{section}.{name}": value.strip("\"'")
        for section in parser.sections()
        for name, value in parser.items(section)
    }


def _read_flags() -> dict[str, str]:
    """As in Theano, a flag with no value is passed over."""
    flags = {}
    for item in split_flags(os.environ.get("THEANO_FLAGS", "")):
        name, equals, value = item.partition("=")
        if equals and name.strip():
            flags[name.strip()] = value.strip()
        else:
            warnings.warn(
                f"in THEANO_FLAGS, {item.strip()!r} is not name=value; it is ignored", stacklevel=2
            )
    return flags


def _spelt(name: str) -> str:
    """A name may be in any case, as in ``floatx``. One that is nearly a setting's is refused."""
    spelling = {setting.name.lower(): setting.name for setting in config.settings()}
    if (lower := name.lower()) in spelling:
        return spelling[lower]
    shuffled = [known for known in spelling if sorted(known) == sorted(lower)]
    for near in shuffled or difflib.get_close_matches(lower, spelling, n=1, cutoff=0.8):
        if spelling[near] not in _IGNORED:
            raise ValueError(
                f"in THEANO_FLAGS or .theanorc, there is no flag {name!r}; "
                f"did you mean {spelling[near]!r}?"
            )
    return name


def apply() -> None:
    """Read Theano's settings. The environment overrides the files, and ``GRAPHC_FLAGS`` both."""
    pairs = [*_read_files().items(), *_read_flags().items()]
    given = {_spelt(_dotted(name)): value for name, value in pairs}
    known = {setting.name for setting in config.settings()}
    own = parse_flags(os.environ.get("GRAPHC_FLAGS", ""))
    for name in sorted(given, key=lambda name: (name != "mode", name != "optimizer")):
        if name not in known:
            config.declare(name, given[name], anything, "Accepted and ignored.")
        elif name not in own:
            setattr(config, name, given[name])


def local_bitwidth() -> int:
    return 8 * struct.calcsize("P")


def python_int_bitwidth() -> int:
    return 8 * struct.calcsize("l")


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
