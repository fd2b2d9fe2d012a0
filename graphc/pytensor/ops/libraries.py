"""Ops that are one call of NumPy, SciPy or LAPACK, and for which graphc has no kernel.

graphc would make the same call. Keeping PyTensor's also keeps what is a matter of convention: the
signs of eigenvectors, the order of pivots, and the draws that a seed gives. And the op
behind a ``CpuContiguous`` may read memory as it lies, which in graphc can be in any order.
"""

from __future__ import annotations

from graphc.graph import Variable
from graphc.pytensor.foreign import performed
from graphc.pytensor.translation import Node, translates
from graphc.tensor import TensorVariable

_LIBRARY_CALLS = """
    Eig Eigh EighGrad Eigvalsh EigvalshGrad LU LUFactor LUFactorTridiagonal
    PivotToPermutations QR QZ Schur SolveLUFactorTridiagonal Sqrtm SVD TRSYL
    Convolve2d Fourier IRFFTOp RFFTOp Unique
    BetaIncInv GammaIncCInv GammaIncInv Hyp2F1 NdtriExp Owens_t SplineWrapper
    CpuContiguous DefaultGeneratorMakerOp MakeSlice Print RandomVariable RNGToXRNG XRNGToRNG
"""


@translates(*_LIBRARY_CALLS.split(), props=None, any_type=True)
def library_call(node: Node, *inputs: Variable) -> list[Variable]:
    return performed(node, *inputs, is_expected=True)


@translates("Lstsq", props=None)
def least_squares(node: Node, a: Variable, b: TensorVariable, rcond: Variable) -> list[Variable]:
    """The solution has as many axes as ``b``, though PyTensor always declares a matrix."""
    solution, *rest = node.outputs
    outputs = [solution.type.clone(shape=(None,) * b.type.ndim)(), *[y.type() for y in rest]]
    return performed(Node(node.op, node.inputs, outputs), a, b, rcond, is_expected=True)
