"""Giving each system a process, in which nothing holds it back."""

import concurrent.futures
import multiprocessing
import os

SETTLE_SECONDS = 0.12
"""Long enough for the last system's idle threads to stop spinning."""


def free_blas():
    """Let OpenBLAS choose its own kernels and threads, in the processes that start from now on."""
    for variable in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[variable]


def use_caches_in(folder):
    """Have graphc, Numba and PyTensor keep what they compile in a folder. Call it before importing them."""
    os.environ["XDG_CACHE_HOME"] = os.environ["NUMBA_CACHE_DIR"] = folder
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder}"


def in_new_process(function, *arguments):
    free_blas()
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
