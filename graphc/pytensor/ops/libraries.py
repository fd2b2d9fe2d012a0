"""Ops that are one call of NumPy, SciPy or LAPACK, and for which graphc has no kernel.

graphc would make the same call. Keeping PyTensor's also keeps what is a matter of convention: the
signs of eigenvectors, the order of pivots, and the draws that a seed gives.
"""

from __future__ import annotations

from graphc.graph import Variable
from graphc.pytensor.foreign import performed
from graphc.pytensor.translation import Node, translates

_LIBRARY_CALLS = """
    Eig Eigh EighGrad Eigvalsh EigvalshGrad Lstsq LU LUFactor LUFactorTridiagonal
    PivotToPermutations QR QZ Schur SolveLUFactorTridiagonal Sqrtm SVD TRSYL
    Convolve2d Fourier IRFFTOp RFFTOp Unique
    BetaIncInv GammaIncCInv GammaIncInv Hyp2F1 NdtriExp Owens_t SplineWrapper
    DefaultGeneratorMakerOp MakeSlice Print RandomVariable
"""


@translates(*_LIBRARY_CALLS.split(), any_type=True)
def library_call(node: Node, *inputs: Variable) -> list[Variable]:
    return performed(node, *inputs, is_expected=True)
