"""Theano's module paths and private names. In ``EXTRAS``, a string is the path of an object."""

from __future__ import annotations

from typing import Any

# Theano's modules, and the modules of graphc that stand in for them. "." is the package itself.
_STAND_INS = {
    ".": "compat.graphs .",
    "compile compile.builders compile.debugmode compile.function compile.function_module "
    "compile.io compile.mode compile.monitormode compile.nanguardmode compile.ops compile.pfunc "
    "compile.profiling compile.sharedvalue": "compile control errors compat.graphs",
    "configdefaults configparser": "compat.flags",
    "gof gof.fg gof.graph gof.null_type gof.op gof.type gof.utils graph graph.basic graph.fg "
    "graph.null_type graph.op graph.type graph.utils": "compat.traversal graph errors compat.graphs",
    "gpuarray gpuarray.basic_ops gpuarray.blas gpuarray.elemwise gpuarray.subtensor sandbox.cuda "
    "sandbox.cuda.basic_ops sandbox.cuda.blas sandbox.cuda.var": "compat.gpu",
    "gpuarray.dnn sandbox.cuda.dnn": "compat.dnn compat.gpu",
    "gradient": "gradient testing compat.op_classes compat.graphs",
    "misc.safe_asarray tensor.type_other": "compat.graphs",
    "sandbox.linalg": "tensor.nlinalg tensor.slinalg",
    "sandbox.neighbours tensor.nnet.neighbours": "tensor.nnet.neighbours compat.op_classes",
    "sandbox.rng_mrg tensor.inplace": "compat.tensors",
    "scalar scalar.basic scalar.basic_scipy": "scalar compat.scalars",
    "scan scan.basic scan.op scan.utils scan_module scan_module.scan scan_module.scan_op "
    "scan_module.scan_utils updates": "control control.loop",
    "sparse sparse.basic sparse.sharedvar sparse.type": "compat.sparse sparse",
    "tensor tensor.basic tensor.elemwise tensor.opt tensor.sharedvar tensor.sort tensor.subtensor "
    "tensor.type tensor.var": "tensor tensor.shaping.shapes compat.tensors compat.op_classes graph",
    "tensor.extra_ops": "tensor.extra_ops compat.op_classes",
    "tensor.nnet tensor.nnet.nnet tensor.nnet.sigm sandbox.softsign": "tensor.nnet compat.op_classes",
    "tensor.nnet.abstract_conv": "tensor.nnet.abstract_conv compat.convolution",
    "tensor.nnet.conv tensor.nnet.conv3d2d tensor.nnet.corr tensor.nnet.corr3d": "compat.convolution",
    "tensor.shared_randomstreams tensor.random tensor.random.utils": "tensor.random",
    "tensor.signal.downsample tensor.signal.pool": "tensor.signal.pool compat.pooling",
    "tensor.xlogx": "tensor.arithmetic",
    "typed_list typed_list.basic typed_list.type": "compat.typed_list",
    "tests.breakpoint": "tensor.flow.checks",
    "tests.unittest_tools": "compat.unittest_tools",
}
_SAME_PATH = (
    "ifelse printing tensor.blas tensor.fft tensor.nlinalg tensor.nnet.blocksparse tensor.nnet.bn "
    "tensor.signal tensor.signal.conv tensor.slinalg"
)
_ONLY_EXTRAS = "compat misc misc.pkl_utils sandbox tests"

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
    ("theano.sandbox.cuda.type", "theano.sandbox.gpuarray", "theano.gpuarray.type"),
    ": CUDA and pygpu are not available, as graphc uses OpenCL and needs no special types for it",
)

_GRAPH_INPUTS = {"graph_inputs": "graphc.compat.traversal:inputs"}
_RELU = {"relu": "graphc.compat.tensors:relu"}
_SCAN_UTILS = {
    "equal_computations": "graphc.testing:same_graph",
    "map_variables": "graphc.compat.traversal:map_variables",
}

EXTRAS: dict[str, dict[str, Any]] = {
    "theano": {
        "__version__": "graphc.compat.graphs:THEANO_VERSION",
        "theano": "theano",
        "Param": "graphc.compat.graphs:param",
        "FunctionGraph": "graphc.graph:FunctionGraph",
        "sparse_grad": "graphc.tensor:as_tensor_variable",
    },
    "theano.compat": {
        "BytesIO": "io:BytesIO",
        "OrderedDict": "collections:OrderedDict",
        "PY3": True,
        "exc_message": lambda error: str(error.args[0]),
        "ifilter": filter,
        "imap": map,
        "izip": zip,
    },
    "theano.gpuarray": {"pygpu": None},
    "theano.graph.basic": _GRAPH_INPUTS,
    "theano.misc.pkl_utils": {"dump": "pickle:dump", "load": "pickle:load"},
    "theano.printing": {"Node": None},
    "theano.scan.utils": _SCAN_UTILS,
    "theano.scan_module.scan_utils": _SCAN_UTILS,
    "theano.tensor.blas": {
        "_dot22": "graphc.compat.tensors:dot22",
        "_dot22scalar": "graphc.compat.tensors:dot22scalar",
        "gemm": "graphc.compat.tensors:gemm",
        "gemm_no_inplace": "graphc.compat.tensors:gemm",
        "gemm_inplace": "graphc.compat.tensors:gemm_inplace",
    },
    "theano.tensor.nnet": _RELU,
    "theano.tensor.nnet.nnet": _RELU,
    "theano.tensor.shared_randomstreams": {
        "RandomStateSharedVariable": "graphc.compat.tensors:RandomStateSharedVariable"
    },
    "theano.tensor.nnet.conv": {"conv2d": "graphc.compat.convolution:old_conv2d"},
    "theano.tensor.nnet.conv3d2d": {"conv3d": "graphc.compat.convolution:conv3d_of_movies"},
    "theano.tensor.nnet.sigm": {"register_local_1msigmoid": False},
}
