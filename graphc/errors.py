"""The exceptions and warnings that graphc raises."""


class MissingInputError(ValueError):
    """An output depends on a variable that is not among the function's inputs."""


class UnusedInputError(ValueError):
    """An input of a function is needed by none of its outputs or updates."""


class DisconnectedInputError(ValueError):
    """A gradient was requested for a variable that the cost does not depend on."""


class NullTypeGradError(TypeError):
    """A gradient passes through an op for which it is undefined or not implemented."""


class NotScalarConstantError(ValueError):
    """A variable is not known to hold one constant value."""


class MissingTestValueError(AttributeError):
    """A variable has no ``tag.test_value``."""


class RewriteError(RuntimeError):
    """A rewrite rule raised, looped, or produced an invalid graph."""


class DeviceError(RuntimeError):
    """The requested OpenCL device is missing or does not work."""


class KernelBuildError(RuntimeError):
    """The OpenCL compiler rejected a program."""


class DeviceWarning(RuntimeWarning):
    """Work runs on the host because no OpenCL device can take it."""


class DebugModeError(RuntimeError):
    """``DebugMode`` found a rule, an op or a kernel at fault."""


class ArchiveError(ValueError):
    """A file is damaged, too large, or of a format that this release cannot read."""


class NeedsPythonError(ValueError):
    """A function has no C entry point, and cannot be exported, as a part of it runs in Python."""
