"""List the public names with their parameters: ``python -m tools.public_names`` records them."""

import collections
import importlib
import inspect
import re
from pathlib import Path

import graphc
from graphc.graph import Op

RECORD = Path(__file__).parents[1] / "docs" / "public-names.txt"

MODULES = """
    . compat compile dask errors exporting fft gradient graph ifelse opencl opt printing scalar sparse tensor
    tensor.blas tensor.extra_ops tensor.fft tensor.linalg tensor.nlinalg tensor.nnet tensor.nnet.abstract_conv
    tensor.nnet.blocksparse tensor.nnet.bn tensor.nnet.neighbours tensor.random tensor.signal.conv
    tensor.signal.pool tensor.slinalg tensor.special testing
"""

ON_FIRST_USE = {
    "graphc": "entry_point export load save",
    "graphc.gradient": "hessian hessian_vector_product jacobian verify_grad",
    "graphc.tensor": "Lop Rop grad hessian hessian_vector_product jacobian vectorize verify_grad",
}

METHODS = {
    "EntryPoint": "low_level_callable message shapes state store workspace",
    "Function": "copy free get_shared kernel_ir kernel_source llvm_source program_ir",
    "Mode": "excluding including",
    "Op": "L_op R_op connection_pattern do_constant_folding grad infer_shape make_node perform",
    "Profile": "chrome_trace summary",
    "SharedVariable": "get_value set_value",
    "Variable": "dprint eval",
}
"""The public methods of classes that also have others. Those of ``ALL_METHODS`` have no others."""

ALL_METHODS = ("RandomStreams", "TensorVariable")


def exported(module):
    """Return a module's ``__all__``, or else all that it holds but modules and typing's names."""
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if not (name.startswith("_") or name == "Any" or inspect.ismodule(value))
    ]
    names = [*names, *ON_FIRST_USE.get(module.__name__, "").split()]
    return {name: getattr(module, name) for name in sorted(names)}


def parameters(value):
    """Print a function's or a class's parameters. An op's instance is called with variables."""
    is_built_in = inspect.isclass(value) and issubclass(value, (Exception, dict))
    if is_built_in or not (inspect.isfunction(value) or inspect.isclass(value)):
        return ""
    signature = inspect.signature(value)
    plain = [
        each.replace(annotation=each.empty, default=_shown(each.default))
        for each in signature.parameters.values()
    ]
    return str(signature.replace(parameters=plain, return_annotation=signature.empty))


def _shown(default):
    return ... if " at 0x" in repr(default) or isinstance(default, Op) else default


def methods(kind):
    if kind.__name__ in ALL_METHODS:
        names = [name for name in dir(kind) if not name.startswith("_")]
        return [name for name in names if name not in {*dir(graphc.Variable), "apply_elementwise"}]
    return METHODS.get(kind.__name__, "").split()


def listing():
    lines, classes = [], {}
    for path in MODULES.split():
        module = importlib.import_module(f"graphc.{path}".rstrip("."))
        for name, value in exported(module).items():
            lines.append(f"{module.__name__}.{name}{parameters(value)}")
            if inspect.isclass(value) and classes.setdefault(value, module) is module:
                lines += [
                    f"{module.__name__}.{name}.{method}{parameters(getattr(value, method))}"
                    for method in methods(value)
                ]
    return "\n".join(with_earlier_forms(lines)) + "\n"


def _names_in(line):
    name, _, rest = line.partition("(")
    return [name, *re.findall(r"(?:^|, )(\**\w+)", rest)]


def with_earlier_forms(lines):
    """Keep a recorded line before its successor, if that only adds parameters or defaults."""
    recorded = collections.defaultdict(list)
    for line in RECORD.read_text().splitlines():
        recorded[line.partition("(")[0]].append(line)
    for line in lines:
        for earlier in recorded.pop(line.partition("(")[0], ()):
            names = _names_in(earlier)
            defaults = re.findall(r"\w+=[^,)]*", earlier)
            is_extended = names == _names_in(line)[: len(names)] and all(
                d in line for d in defaults
            )
            if earlier != line and is_extended:
                yield earlier
        yield line


if __name__ == "__main__":
    RECORD.write_text(listing())
