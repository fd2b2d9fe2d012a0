"""The ``graphc`` command."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from collections.abc import Sequence

from graphc import compat
from graphc.errors import DeviceError, KernelBuildError
from graphc.opencl import cache, runtime_info
from graphc.opencl.tuning import tune
from graphc.version import __version__


def _add_export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("function", help="a file in which graphc.save stored one function")
    parser.add_argument("path", help="the folder and the name of the files, such as build/net")
    parser.add_argument(
        "examples",
        nargs="*",
        help="for each input, a .npy file or a shape; a name frees an axis, as in batch,784",
    )
    parser.add_argument(
        "--sizes",
        action="append",
        default=[],
        metavar="NAME=LEAST:MOST[:STEP]",
        help="the lengths that a free axis may have; by default from 1 to 65536",
    )
    parser.add_argument("--processor", help="x86-64, x86-64-v3, x86-64-v4 or aarch64")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="graphc",
        description="A symbolic graph compiler with native, OpenCL and NumPy backends.",
    )
    parser.add_argument("--version", action="version", version=f"graphc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "info", help="show versions, devices, the one in use and why, and the cache"
    )
    run = commands.add_parser("run", help="run a Theano script, unmodified, on graphc")
    run.add_argument("script", help="a Python file")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    commands.add_parser("tune", help="time tiles of the product on a GPU, and store the fastest")
    _add_export(commands.add_parser("export", help="write a saved function as a C library"))
    caching = commands.add_parser("cache", help="show, list or clear the kernel cache")
    caching.add_argument("action", nargs="?", choices=["show", "list", "clear"], default="show")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.command == "info":
        print(runtime_info())
    elif options.command == "run":
        if not os.path.exists(options.script):
            parser.error(f"there is no file {options.script}")
        compat.install(legacy_names=True)
        sys.argv = [options.script, *options.arguments]
        sys.path.insert(0, os.path.dirname(os.path.abspath(options.script)))
        runpy.run_path(options.script, run_name="__main__")
    elif options.command == "tune":
        try:
            for line in tune():
                print(line, flush=True)
        except (DeviceError, OSError) as error:
            sys.exit(f"graphc tune: {error}")
    elif options.command == "export":
        from graphc.exporting.command import export_saved

        try:
            given = options.function, options.path, options.examples, options.sizes
            print(*filter(None, export_saved(*given, options.processor)), sep="\n")
        except (KernelBuildError, OSError, TypeError, ValueError) as error:
            sys.exit("\n".join([f"graphc export: {error}", *getattr(error, "__notes__", ())]))
    elif options.action == "list":
        print(*cache.keys(), sep="\n")
    else:
        if options.action == "clear":
            cache.clear()
        print(f"{cache.folder}: {len(cache.keys())} entries, {cache.size() / 2**20:.1f} MB")
