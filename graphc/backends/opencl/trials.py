"""Asking the probe, in a process of its own, and remembering its answers for as long as they hold."""

from __future__ import annotations

import contextlib
import functools
import glob
import importlib.util
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import threading
from typing import IO, Any

from graphc.backends.cache import cache, key_for
from graphc.backends.opencl import probe

_PROBE_SECONDS, _READING_SECONDS = 120, 1
_CAUSE_CHARACTERS = 800
_SETTINGS = ("OCL_", "OPENCL_", "POCL_", "CUDA_", "HIP_", "ROCR_", "RUSTICL_", "OCLGRIND", "LD_")


@functools.cache
def processor() -> str:
    """Identify the processor and its instructions, since machines may share a cache folder."""
    try:
        with open("/proc/cpuinfo") as file:
            facts = ("vendor_id", "cpu family", "model", "CPU part", "flags", "Features")
            return "".join(sorted({line for line in file if line.startswith(facts)}))
    except OSError:
        return platform.processor()


def _fingerprint() -> list[object]:
    """Gather all that the list of devices, and whether they work, is likely to depend on."""
    spec = importlib.util.find_spec("pyopencl")
    home = os.path.dirname(spec.origin) if spec and spec.origin else ""
    vendors = os.environ.get("OCL_ICD_VENDORS", "")
    folders = [os.path.join(home, ".libs"), "/etc/OpenCL/vendors", vendors]
    files = [
        home,
        probe.__file__,
        vendors,
        shutil.which("ld") or "",
        "/etc/ld.so.cache",
        probe.intel_runtime() or "",
    ]
    files += [path for folder in folders if folder for path in sorted(glob.glob(f"{folder}/*.icd"))]
    return [
        [(path, os.stat(path).st_mtime) for path in files if os.path.exists(path)],
        sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS)),
        processor(),
        platform.release(),
        sorted(glob.glob("/dev/dri/*") + glob.glob("/dev/nvidia?")),
    ]


def _key(arguments: tuple[str, ...]) -> str:
    return key_for(probe.MARK, arguments, _fingerprint())


_answers: dict[tuple[str, ...], tuple[Any, str | None]] = {}
_recalled: set[tuple[str, ...]] = set()


def ask(*arguments: str) -> tuple[Any, str | None]:
    """Return the probe's answer, and what went wrong if anything did. Only a success is kept on disk."""
    if arguments not in _answers:
        if "answer" in (reply := _parsed(cache.get(_key(arguments)) or b"")):
            _answers[arguments] = reply["answer"], None
            _recalled.add(arguments)
        else:
            _answers[arguments] = _run(arguments)
    return _answers[arguments]


def _parsed(line: str | bytes) -> dict[str, Any]:
    """Return the reply in a line, or an empty one if it holds anything else."""
    with contextlib.suppress(ValueError):
        if isinstance(reply := json.loads(line), dict):
            return reply
    return {}


def doubt(*arguments: str) -> None:
    """Ask again, if the answer came from an earlier process."""
    if arguments in _recalled:
        _recalled.remove(arguments)
        cache.clear(_key(arguments))
        _answers[arguments] = _run(arguments)


def _collect(pipe: IO[bytes], chunks: list[bytes]) -> None:
    with pipe:
        chunks.extend(iter(lambda: pipe.read(1 << 16), b""))


def _probe(arguments: tuple[str, ...]) -> subprocess.CompletedProcess[str]:
    """Run the probe until it ends. A server that a driver starts may keep its pipes open for longer."""
    child = subprocess.Popen(
        [sys.executable, "-P", probe.__file__, *arguments],
        bufsize=0,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,  # so that Ctrl-C does not pass for a fault of the device
    )
    streams: list[list[bytes]] = [[], []]
    readers = [
        threading.Thread(target=_collect, args=pair, daemon=True)
        for pair in zip((child.stdout, child.stderr), streams)
    ]
    try:
        for reader in readers:
            reader.start()
        child.wait(_PROBE_SECONDS)
    finally:
        child.kill()
    for reader in readers:
        reader.join(_READING_SECONDS)
    out, errors = (b"".join(chunks).decode(errors="replace") for chunks in streams)
    return subprocess.CompletedProcess(child.args, child.wait(), out, errors)


def _run(arguments: tuple[str, ...]) -> tuple[Any, str | None]:
    try:
        done = _probe(arguments)
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, str(error)
    marked = (line for line in done.stdout.splitlines() if line.startswith(probe.MARK))
    line = next(marked, "").removeprefix(probe.MARK)
    reply = _parsed(line)
    if done.returncode or "answer" not in reply:
        return None, _cause(reply.get("fault"), done)
    if arguments or _list_lasts(reply["answer"]):
        cache.put(_key(arguments), line.encode(), quietly=True)
    return reply["answer"], None


def _list_lasts(platforms: list[list[dict[str, str | bool]]]) -> bool:
    """Only on Linux does the fingerprint show that a GPU's driver has been installed since."""
    kinds = {device["kind"] for devices in platforms for device in devices}
    return "gpu" in kinds or sys.platform == "linux"


def _cause(fault: str | None, done: subprocess.CompletedProcess[str]) -> str:
    """Give OpenCL's error with its build log, or how the probe ended; and what the driver printed."""
    if fault is None:
        is_signal = -done.returncode in list(signal.Signals)
        status = signal.Signals(-done.returncode).name if is_signal else f"status {done.returncode}"
        fault = f"the runtime ended the process with {status}"
    printed = _shortened(done.stderr)
    return _shortened(fault) + f" (it printed: {printed})" * bool(printed)


def _shortened(text: str) -> str:
    """Put text on one line, and keep both ends of a long one."""
    line, half = " ".join(text.split()), _CAUSE_CHARACTERS // 2
    return line if len(line) <= _CAUSE_CHARACTERS else f"{line[:half]} ... {line[-half:]}"
