"""Theano's module paths and private names. In ``EXTRAS``, a string is the path of an object."""

from __future__ import annotations

import os
from types import SimpleNamespace
from typing import Any

# Theano's modules, and the modules of graphc that stand in for them. "." is the package itself.
_STAND_INS = {
    ".": ". compat.graphs",
    "compile compile.builders compile.debugmode compile.function compile.function_module "
    "compile.io compile.mode compile.nanguardmode compile.ops compile.pfunc compile.profiling "
    "compile.sharedvalue": "compile control compat.graphs",
    "configdefaults configparser": "compat.flags",
    "gof gof.fg gof.graph gof.null_type gof.op gof.type gof.utils": "graph errors compat.graphs",
    "misc.safe_asarray": "compat.graphs",
    "sandbox.linalg": "tensor.nlinalg tensor.slinalg",
    "sandbox.neighbours": "tensor.nnet.neighbours",
    "sandbox.rng_mrg": "compat.tensors",
    "scalar scalar.basic scalar.basic_scipy": "scalar compat.scalars",
    "scan_module scan_module.scan_utils updates": "control",
    "sparse.basic": "sparse",
    "tensor tensor.basic tensor.elemwise tensor.opt tensor.sharedvar tensor.sort tensor.subtensor "
    "tensor.type tensor.var": "tensor tensor.shaping.shapes compat.tensors graph",
    "tensor.nnet.abstract_conv": "tensor.nnet.abstract_conv compat.convolution",
    "tensor.nnet.nnet tensor.nnet.sigm sandbox.softsign": "tensor.nnet",
    "tensor.shared_randomstreams": "tensor.random",
    "tensor.signal.downsample": "tensor.signal.pool",
    "tensor.xlogx": "tensor.arithmetic",
    "tests.breakpoint": "tensor.flow.checks",
    "tests.unittest_tools": "compat.unittest_tools",
}
_SAME_PATH = (
    "gradient ifelse printing sparse tensor.blas tensor.extra_ops tensor.fft tensor.nlinalg "
    "tensor.nnet tensor.nnet.blocksparse tensor.nnet.bn tensor.nnet.neighbours tensor.signal "
    "tensor.signal.conv tensor.signal.pool tensor.slinalg"
)
_ONLY_EXTRAS = (
    "gpuarray gpuarray.dnn misc misc.pkl_utils sandbox sandbox.cuda sandbox.cuda.dnn "
    "tensor.nnet.conv tests"
)

SOURCES = {
    f"theano.{path}".rstrip("."): sources.split()
    for paths, sources in [
        *_STAND_INS.items(),
        *[(path, path) for path in _SAME_PATH.split()],
        (_ONLY_EXTRAS, ""),
    ]
    for path in paths.split()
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
