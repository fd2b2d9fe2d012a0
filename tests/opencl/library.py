"""Standing in for functions of the OpenCL library, in the command lists that are recorded later."""

import ctypes

from graphc.backends.opencl import api

_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 9)
_address_of, _kept = api.address_of, []


def library(name):
    """Return the real function. Like a command list, it passes nine arguments to any."""
    return _FUNCTION(_address_of(name))


def replace_in_library(monkeypatch, **functions):
    _kept.append(callbacks := {name: _FUNCTION(function) for name, function in functions.items()})
    addresses = {name: ctypes.cast(x, ctypes.c_void_p).value for name, x in callbacks.items()}
    earlier = api.address_of
    monkeypatch.setattr(api, "address_of", lambda name: addresses.get(name) or earlier(name))
