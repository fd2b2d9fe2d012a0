"""Theano's module paths and private names. In ``EXTRAS``, a string is the path of an object."""

from __future__ import annotations

import os
from types import SimpleNamespace
from typing import Any

_GRAPH = "graph errors compat.graphs"
_TENSOR = "tensor tensor.shapes compat.tensors"
_SCALAR = "scalar compat.scalars"
_COMPILE = "compile control compat.graphs"
_CONV = "tensor.nnet.abstract_conv compat.convolution"

SOURCES = {
    f"theano.{path}".rstrip("."): sources
    for path, sources in {
        "": ". compat.graphs",
        "compile": _COMPILE,
        **{
            f"compile.{name}": _COMPILE
            for name in [
                "builders",
                "debugmode",
                "function",
                "function_module",
                "io",
                "mode",
                "nanguardmode",
                "ops",
                "pfunc",
                "profiling",
                "sharedvalue",
            ]
        },
        "configparser": "compat.flags",
        "configdefaults": "compat.flags",
        "gof": _GRAPH,
        **{f"gof.{name}": _GRAPH for name in ["fg", "graph", "null_type", "op", "type", "utils"]},
        "gpuarray": "",
        "gpuarray.dnn": "",
        "gradient": "gradient",
        "ifelse": "ifelse",
        "misc": "",
        "misc.pkl_utils": "",
        "misc.safe_asarray": "compat.graphs",
        "printing": "printing",
        "sandbox": "",
        "sandbox.cuda": "",
        "sandbox.cuda.dnn": "",
        "sandbox.linalg": "tensor.nlinalg tensor.slinalg",
        "sandbox.neighbours": "tensor.nnet.neighbours",
        "sandbox.rng_mrg": "compat.tensors",
        "sandbox.softsign": "tensor.nnet",
        "scalar": _SCALAR,
        "scalar.basic": _SCALAR,
        "scalar.basic_scipy": _SCALAR,
        "scan_module": "control",
        "scan_module.scan_utils": "control",
        "sparse": "sparse",
        "sparse.basic": "sparse",
        "tensor": f"{_TENSOR} graph",
        **{
            f"tensor.{name}": f"{_TENSOR} graph"
            for name in [
                "basic",
                "elemwise",
                "opt",
                "sharedvar",
                "sort",
                "subtensor",
                "type",
                "var",
            ]
        },
        **{
            f"tensor.{name}": f"tensor.{name}"
            for name in ["blas", "extra_ops", "fft", "nlinalg", "slinalg", "nnet", "signal"]
        },
        **{
            f"tensor.nnet.{name}": f"tensor.nnet.{name}"
            for name in ("blocksparse", "bn", "neighbours")
        },
        "tensor.nnet.abstract_conv": _CONV,
        "tensor.nnet.conv": "",
        "tensor.nnet.nnet": "tensor.nnet",
        "tensor.nnet.sigm": "tensor.nnet",
        "tensor.shared_randomstreams": "tensor.random",
        "tensor.signal.conv": "tensor.signal.conv",
        "tensor.signal.downsample": "tensor.signal.pool",
        "tensor.signal.pool": "tensor.signal.pool",
        "tensor.xlogx": "tensor.arithmetic",
        "tests": "",
        "tests.breakpoint": "tensor.checks",
        "tests.unittest_tools": "compat.unittest_tools",
        "updates": "control",
    }.items()
}
"""For each of Theano's modules, the modules of graphc that its names are looked up in."""

UNAVAILABLE = dict.fromkeys(
    ("theano.sandbox.cuda.basic_ops", "theano.sandbox.gpuarray", "theano.gpuarray.type"),
    ": CUDA and pygpu are not available, as graphc uses OpenCL and needs no special ops for it",
)


def _not_available(*_: Any) -> bool:
    return False


_not_available.msg = "graphc uses OpenCL"  # type: ignore[attr-defined]
_NO_DNN = {"dnn_available": _not_available, "dnn_present": _not_available}

EXTRAS: dict[str, dict[str, Any]] = {
    "theano": {
        "__version__": "graphc.compat.graphs:THEANO_VERSION",
        "theano": "theano",
        "Param": "graphc.compat.graphs:param",
        "FunctionGraph": "graphc.graph:FunctionGraph",
        "sparse_grad": "graphc.tensor:as_tensor_variable",
    },
    "theano.gof.graph": {"is_same_graph": "graphc.testing:same_graph"},
    "theano.gpuarray": {"pygpu": None, "pygpu_activated": False},
    "theano.gpuarray.dnn": _NO_DNN,
    "theano.misc.pkl_utils": {"dump": "pickle:dump", "load": "pickle:load"},
    "theano.sandbox.cuda": {"cuda_available": False, "cuda_enabled": False},
    "theano.sandbox.cuda.dnn": _NO_DNN,
    "theano.scan_module.scan_utils": {"equal_computations": "graphc.testing:same_graph"},
    "theano.tensor.blas": {
        "_dot22": "graphc.compat.tensors:dot22",
        "_dot22scalar": "graphc.compat.tensors:dot22scalar",
        "gemm": "graphc.compat.tensors:gemm",
        "gemm_no_inplace": "graphc.compat.tensors:gemm",
        "gemm_inplace": "graphc.compat.tensors:gemm_inplace",
    },
    "theano.tensor.extra_ops": {"cpu_contiguous": "graphc.tensor:as_tensor_variable"},
    "theano.tensor.nnet.conv": {"conv2d": "graphc.compat.convolution:old_conv2d"},
    "theano.tensor.signal.downsample": {"max_pool_2d": "graphc.compat.convolution:max_pool_2d"},
}
