#!/usr/bin/env bash
# Runs the README's example and a sample of native kernels on another platform.
# Usage: tools/emulate.sh wine|qemu [pytest's arguments, in place of the sample]
set -euo pipefail
cd "$(dirname "$0")/.."
emulator=$1
shift
home=$PWD/.venv/$emulator

case $emulator in
wine)
    # From 3.12 on, Python's `platform` calls a function that Wine 8 lacks.
    subdir=win-64 packages=() target=x86_64-pc-windows-msvc site=Lib/site-packages
    python=(wine "$home/python.exe")
    # NumPy needs Microsoft's C library, which comes with this Python.
    export WINEPREFIX=$home/prefix WINEDEBUG=-all,+msgbox WINEDLLOVERRIDES='ucrtbase=n,b;winedbg.exe=d'
    trap 'wineserver -k || true' EXIT
    sample=(tests/backends/native tests/hazards/test_{kernels,fusion,reductions}.py
        tests/backends/lower/test_planners.py::test_family tests/exporting/test_entry_points.py
        -k 'not (opencl or narrow or many_cores)')
    ;;
qemu)
    subdir=linux-aarch64 packages=(sysroot_linux-aarch64 libstdcxx)
    target=aarch64-manylinux_2_28 site=lib/python3.11/site-packages
    python=(qemu-aarch64-static -cpu neoverse-n1 -L "$home/aarch64-conda-linux-gnu/sysroot" "$home/bin/python")
    # Left out: a case that starts a process, which qemu would not emulate, and the longest.
    sample=("tests/backends/native/test_kernels.py::test_every_function[float32-native]"
        "tests/backends/lower/test_planners.py::test_family[native-products]"
        tests/hazards/test_{kernels,fusion}.py -k 'not (zero_divisor or operands)')
    ;;
esac
(($#)) || set -- "${sample[@]}"

if [[ ! -d $home ]]; then
    CONDA_OVERRIDE_GLIBC=2.28 micromamba create -qy -c conda-forge -p "$home" --platform "$subdir" \
        python=3.11 "${packages[@]}"
fi
.venv/platforms/bin/uv pip install --quiet --python .venv/platforms/bin/python --target "$home/$site" \
    --python-platform "$target" --python-version 3.11 --only-binary :all: --compile-bytecode \
    --requirement pyproject.toml pytest mpmath
[[ $emulator != wine || -d $WINEPREFIX ]] || wine winecfg -v win10

# Python under Wine takes only pipes for its streams, and after an abort it waits for a click.
run() { : | PYTHONPATH=$PWD timeout -s KILL 900 "${python[@]}" "$@" 2>&1 | cat; }

awk '/^```$/ && inside { exit } inside; /^```python/ { inside = 1 }' README.md >"$home/readme.py"
echo 'assert train.launches()' >>"$home/readme.py"
run "$home/readme.py"
run -m pytest -q -p no:cacheprovider "$@"
