"""Writing a function as an object file, a header, its state and a shared library."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from graphc.backends import registry
from graphc.compile import Function
from graphc.errors import KernelBuildError
from graphc.exporting.headers import WORD, header
from graphc.exporting.routines import Compiled
from graphc.exporting.signatures import FreeAxes, Sizes, signature_of
from graphc.files import replacing


class Exported(NamedTuple):
    """The files that ``export`` wrote."""

    header: Path
    object_file: Path
    state: Path | None
    """``None`` if the function has no shared variables."""
    library: Path | None
    """``None`` if no linker for its architecture was found."""


def _library_name(name: str, triple: str) -> str:
    if "windows" in triple:
        return f"{name}.dll"
    return f"lib{name}.{'dylib' if 'apple' in triple else 'so'}"


def _linker_for(triple: str) -> str | None:
    architecture = triple.partition("-")[0]
    is_own = triple == registry.exporter(None).triple
    names = ["cc", "gcc", "clang"] * is_own
    if "linux" in triple:
        names += (
            ["ld"] * is_own + [f"{architecture}-linux-gnu-{x}" for x in ("gcc", "ld")] + ["ld.lld"]
        )
    return next(filter(None, map(shutil.which, names)), None)


def _linked(linker: str, code: bytes, library: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.o").write_bytes(code)
        command = [linker, "-shared", "-o", library, "code.o"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if run.returncode:
            raise KernelBuildError(f"{linker} cannot link the library: {run.stderr}")
        return Path(folder, library).read_bytes()


def export(
    function: Function,
    path: str | os.PathLike[str],
    examples: Sequence[object],
    *,
    free_axes: FreeAxes | None = None,
    sizes: Sizes | None = None,
    processor: str | None = None,
) -> Exported:
    """Write a function as C code that needs no Python, LLVM or graphc.

    For the path ``build/net``, it writes ``net.h``, ``net.o``, the shared values as ``net.state``,
    and ``libnet.so`` where a linker is present. The C functions are ``net_run`` and so on. If a part
    of the function needs Python, this raises ``NeedsPythonError``.

    Args:
        function: What ``graphc.function`` returned.
        path: The folder, which is made if need be, and the name, of letters, digits and ``_``.
        examples: A value for each input. Calls must bring arrays of the same shapes.
        free_axes: As for ``entry_point``.
        sizes: As for ``entry_point``.
        processor: ``"x86-64"``, ``"x86-64-v3"`` (AVX2), ``"x86-64-v4"`` (AVX-512) or ``"aarch64"``.
            By default it is the best of these that this machine has.
    """
    folder, name = Path(path).parent, Path(path).name
    if not WORD.fullmatch(name):
        raise ValueError(
            f"{name!r} cannot name C functions: use a letter, then letters, digits or _"
        )
    linker = registry.exporter(processor)
    compiled = Compiled(
        function, signature_of(function, examples, free_axes or {}, sizes or {}), linker
    )
    code = linker.object_file(compiled.routine, name, compiled.messages())
    library, program = _library_name(name, linker.triple), _linker_for(linker.triple)
    contents = {
        folder / f"{name}.h": header(compiled, name).encode(),
        folder / f"{name}.o": code,
        folder / f"{name}.state": compiled.state.block().data if compiled.state.variables else None,
        folder / library: _linked(program, code, library) if program else None,
    }
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as files:  # none takes its place until all are written
        for target, content in contents.items():
            if content is not None:
                files.enter_context(replacing(target)).write(content)
    paths = list(contents)
    if not program:
        paths[3].unlink(missing_ok=True)  # an earlier export's would not match the new header
    optional = (None if contents[x] is None else x for x in paths[2:])
    return Exported(paths[0], paths[1], *optional)
