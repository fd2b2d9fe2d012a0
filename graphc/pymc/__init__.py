"""PyMC's models, sampled by nutpie on graphc's C entry points."""

try:
    import nutpie as _nutpie
    import pymc as _pymc
except ModuleNotFoundError as error:
    error.add_note("graphc.pymc needs the extra graphc[pymc]")
    raise

from graphc.pymc.sampling import sample

__all__ = ["sample"]
