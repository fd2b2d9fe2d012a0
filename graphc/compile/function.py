"""``graphc.function``, and the callable that it returns."""

from __future__ import annotations

import copy
import dataclasses
import functools
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from graphc import forking
from graphc.backends import registry
from graphc.backends.device import Devices
from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.ir.kernel.printer import kernel_text
from graphc.backends.ir.program.printer import program_text
from graphc.backends.ir.program.rewriting import bound
from graphc.backends.ir.program.steps import Launch, Program, launches_in
from graphc.compile.backend import Backend
from graphc.compile.calling import MISSING, write_call
from graphc.compile.ceilings import Ceilings
from graphc.compile.collector import collector_paused
from graphc.compile.definition import Definition, Inputs, Outputs, Pairs, define
from graphc.compile.linking import Linked, link
from graphc.compile.mode import Mode, get_mode
from graphc.compile.profiling import Profile
from graphc.compile.programs import Variant
from graphc.compile.reckoning import Reckoner
from graphc.config import change_flags, config
from graphc.graph import SharedVariable, Variable
from graphc.graph.stable import Rebuilt
from graphc.graph.trace import describe

_GPU = "the variant for a GPU that nobody asked for"
_ON_ACCELERATORS: weakref.WeakSet[Function] = weakref.WeakSet()


def _after_fork() -> None:
    for function in _ON_ACCELERATORS:
        forking.inherited.append(function.__call__)
        function.__call__ = function._call_after_fork
    _ON_ACCELERATORS.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _call_nested(
    definition: Definition, call: Callable[..., object], /, *arguments: object, **named: object
) -> object:
    return call(*definition.flattened(arguments), **named)


class Function(Rebuilt):
    """A compiled graph. ``maker.fgraph`` is the optimized graph, and ``profile`` its timings."""

    # As a slot, it hands each call straight to the generated code, with no frame in between.
    __slots__ = ("__call__",)
    __call__: Any

    trust_input = False
    """Accepted for Theano's sake; checking an argument costs too little to skip."""

    def __init__(
        self,
        definition: Definition,
        mode: Mode,
        name: str | None = None,
        profile: Profile | bool | None = False,
    ) -> None:
        self.definition, self.mode, self.name = definition, mode, name
        self.profile = (
            profile if isinstance(profile, Profile) else Profile(name) if profile else None
        )
        self.device_request = config.device
        self.defaults = [
            spec.value if spec.value is None or isinstance(spec.value, SharedVariable)
            else copy.deepcopy(spec.variable.type.filter(spec.value, spec.strict, spec.allow_downcast))
            for spec in definition.inputs
        ]  # fmt: skip
        self._shared = definition.shared()
        self._link()

    def _link(self) -> None:
        self._variants: dict[object, tuple[Linked, Callable[..., object]]] = {}
        self.reckoner: Reckoner | None = None
        self.linked, call = self._compile((), self.device_request)
        is_flat = self.definition.arguments is None
        self.__call__ = call if is_flat else functools.partial(_call_nested, self.definition, call)
        self.maker = SimpleNamespace(
            fgraph=self.linked.fgraph,
            mode=self.mode,
            inputs=self.definition.inputs,
            outputs=self.definition.outputs,
        )

    @collector_paused()
    def _compile(
        self, on_device: Sequence[int], request: str, backend: Backend | None = None
    ) -> tuple[Linked, Callable[..., object]]:
        started, definition, choice = time.perf_counter(), self.definition, None
        fgraph = definition.graph(self._shared)
        fgraph.arriving = set(on_device)
        linked = link(fgraph, self.mode, request, self.profile, backend=backend)
        if linked.backend.accelerator:
            _ON_ACCELERATORS.add(self)
        if linked.backend.may_use_gpu:
            counts = len(definition.inputs), len(definition.outputs)
            self.reckoner = Reckoner(linked, *counts, self._link_for_gpu)
            choice = self.reckoner, self._call_on_gpu
        call = write_call(
            definition, linked, self._bind, self._call_on_device, self.defaults, choice
        )
        if self.profile:
            mode = self.mode.including("gpu") if backend else self.mode
            self.profile.ceilings = Ceilings(functools.partial(_unprofiled, mode, request))
            timed = self.profile.attach(call, linked.log, time.perf_counter() - started)
            call = call if backend else timed  # a call on the GPU is within one that is timed
        return linked, call

    def _link_for_gpu(self) -> Linked | None:
        if _GPU not in self._variants:
            if (gpu := registry.default_gpu()) is None or not self.linked.backend.devices:
                return None
            backend = Backend(Devices(self.linked.backend.devices.host, gpu), moves=True)
            self._variants[_GPU] = self._compile((), self.device_request, backend)
        return self._variants[_GPU][0]

    def _call_on_gpu(self, *arguments: object) -> object:
        return self._variants[_GPU][1](*arguments)

    def _call_after_fork(self, *arguments: object, **named: object) -> object:
        """Compile again, now that the accelerator is gone."""
        forking.inherited.append(vars(self).copy())
        self._link()
        return self(*arguments, **named)

    def position_of(self, key: int | str | Variable) -> int:
        """Find an input by its position, its variable or its name."""
        inputs = self.definition.inputs
        found = [
            k
            for k, spec in enumerate(inputs)
            if key is spec.variable or (isinstance(key, (str, int)) and key in (k, spec.name))
        ]
        if len(found) != 1:
            names = [spec.name for spec in inputs if spec.name]
            raise TypeError(f"{len(found) or 'no'} inputs are named {key!r}; the names are {names}")
        return found[0]

    def _bind(self, given: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        inputs, values = self.definition.inputs, list(given)
        if len(values) > len(inputs):
            expected = ", ".join(describe(spec.variable) for spec in inputs) or "nothing"
            raise TypeError(
                f"got {len(values)} arguments, but the function takes {len(inputs)}: {expected}"
            )
        for name, value in named.items():
            if values[position := self.position_of(name)] is not MISSING:
                raise TypeError(f"the input {name!r} was given twice")
            values[position] = value
        for position, (spec, default) in enumerate(zip(inputs, self.defaults)):
            if values[position] is MISSING:
                if default is None:
                    raise TypeError(
                        f"argument {self.definition.labels()[position]} is missing, for {describe(spec.variable)}"
                    )
                values[position] = (
                    default.get_value()
                    if isinstance(default, SharedVariable)
                    else copy.copy(default)
                )
        return values

    def graphs(self) -> list[Linked]:
        """List the optimized graph, its variants for other places, and the graphs within those."""
        outermost = [self.linked, *(linked for linked, _ in self._variants.values())]
        return [inner for linked in outermost for inner in linked.with_inner()]

    def _call_on_device(self, *arguments: object) -> object:
        """Run a variant of the function that takes these arguments in the device's memory."""
        values: list[Any] = list(arguments)
        positions = tuple(k for k, x in enumerate(arguments) if registry.is_device_array(x))
        device = registry.device_of([values[k] for k in positions])
        for position in positions:
            x = self.definition.inputs[position].variable
            value = registry.from_handle(values[position], device)
            if value.dtype != x.dtype:
                raise TypeError(
                    f"bad argument {position}, for {describe(x)}: a device array of {value.dtype}"
                )
            x.type.check_shape(value.shape)
            values[position] = value
        if (positions, device) not in self._variants:
            self._variants[positions, device] = self._compile(positions, device.info.id)
        try:
            return self._variants[positions, device][1](*values)
        finally:
            device.queue.finish()  # the caller may now write to the arguments from any queue

    def __getitem__(self, key: int | str | Variable) -> object:
        """Return an input's default, or the value of a shared variable that the function uses."""
        return (
            key.get_value()
            if isinstance(key, SharedVariable)
            else self.defaults[self.position_of(key)]
        )

    def __setitem__(self, key: int | str | Variable, value: object) -> None:
        position = self.position_of(key)
        self.defaults[position] = copy.deepcopy(
            self.definition.inputs[position].variable.type.filter(value)
        )

    def get_shared(self) -> list[Any]:
        """List the shared variables that the function reads or updates."""
        return list(self._shared)

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[Any, Any] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: Profile | bool | None = None,
    ) -> Function:
        """Compile the function again, with other shared variables or without its updates."""
        for old, new in (swap or {}).items():
            if old not in self._shared:
                raise ValueError(f"{old} is not a shared variable of this function")
            if not isinstance(new, SharedVariable) or new.type != old.type:
                raise TypeError(
                    f"{describe(old)} can be swapped only for a shared variable of its type"
                )
        definition = self.parameters()["definition"].substituted(swap or {})
        definition.updates = [] if delete_updates else definition.updates
        return Function(definition, self.mode, name or self.name, profile)

    def parameters(self) -> dict[str, Any]:
        inputs = [
            dataclasses.replace(spec, value=value)
            for spec, value in zip(self.definition.inputs, self.defaults)
        ]
        return {
            "definition": dataclasses.replace(self.definition, inputs=inputs),
            "mode": self.mode,
            "name": self.name,
        }

    def _last_used(self) -> list[Variant]:
        graphs = self.graphs()
        if self.reckoner and _GPU in self._variants:
            idle = self.linked if self.reckoner.latest[1] else self._variants[_GPU][0]
            graphs = [x for x in graphs if all(x is not y for y in idle.with_inner())]
        every = [programs for linked in graphs for programs in linked.programs]
        return [variant for programs in every for variant in programs.last_used()]

    def launches(self) -> list[Launch]:
        """List the kernel launches of the last call, at the sizes that they were first planned for."""
        return [launch for x in self.programs() for launch in launches_in(bound(x).steps)]

    def programs(self) -> list[Program]:
        """List the programs that served the last call."""
        return [variant.program for variant in self._last_used() if variant.program]

    def kernel_names(self) -> dict[Kernel, str]:
        """Name the kernels of the last call as the listings do."""
        kernels = dict.fromkeys(launch.kernel for launch in self.launches())
        return {kernel: f"k{number}" for number, kernel in enumerate(kernels)}

    def program_ir(self, guards: bool = False) -> str:
        """Return the programs that served the last call; with ``guards``, when each of them holds."""
        names = self.kernel_names()
        return "\n\n".join(program_text(x, names, guards) for x in self.programs())

    def kernel_ir(self) -> str:
        """Return the kernels of those programs, each under the transforms that made it."""
        return "\n\n".join(kernel_text(*pair) for pair in self.kernel_names().items())

    def kernel_source(self) -> str:
        """Return those kernels in the notation of OpenCL C, wherever they ran; empty if none did."""
        return registry.opencl_source(self.launches())

    def llvm_source(self) -> str:
        """Return the LLVM IR of those that work on the host's memory."""
        return registry.llvm_source(self.launches())

    def free(self) -> None:
        """Drop the programs, and with them their working memory."""
        for linked in self.graphs():
            for programs in linked.programs:
                programs.clear()


def function(
    inputs: Inputs,
    outputs: Outputs = None,
    mode: Mode | str | None = None,
    updates: Pairs = None,
    givens: Pairs = None,
    no_default_updates: bool | Sequence[SharedVariable] = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Profile | bool | None = None,
    on_unused_input: str | None = None,
) -> Function:
    """Compile a graph into a function that takes and returns NumPy arrays.

    Args:
        inputs: A list with an item for each argument of the function. An item is a symbolic
            variable, or an ``In`` that gives one a default or a keyword. It may also be a dict,
            tuple, list or dataclass of those; the argument is then nested in the same way.
        outputs: What the function returns: a variable or an ``Out``, or any nesting of them. A
            plain tuple at the top gives a list. With ``None``, the function only makes its updates.
        mode: The backend and the rewrites to use, as a ``Mode`` or its name, such as ``"NUMPY"``.
            The default is ``config.mode``.
        updates: The value that each shared variable takes after a call, as a dict or a list of
            ``(variable, new value)`` pairs. Both sides of a pair may be nested. Every output and
            new value is computed from the old values.
        givens: Variables to replace with other expressions before compiling, in the same form.
        no_default_updates: ``True`` ignores the ``default_update`` of every shared variable, so
            that random variables repeat their draws. A list ignores those of its variables.
        accept_inplace: Has no effect. An op that overwrites its input is always given a copy
            where it needs one.
        name: The function's name in profiles and reports.
        rebuild_strict: Whether a replacement in ``givens`` must have the type of what it replaces.
        allow_input_downcast: ``True`` converts an argument to its input's dtype even if that loses
            precision, and ``False`` never does. By default only Python floats are rounded, and
            only to ``config.floatX``.
        profile: ``True`` records the time of each call in the function's ``profile``. Pass a
            ``Profile`` to share one among functions. The default is ``config.profile``.
        on_unused_input: What to do about an input that nothing needs: ``"raise"``, ``"warn"`` or
            ``"ignore"``. The default is ``config.on_unused_input``.

    Examples:
        >>> import graphc, graphc.tensor as T
        >>> x, line = T.dvector("x"), {"slope": T.dscalar(), "offset": T.dscalar()}
        >>> calls = graphc.shared(0)
        >>> y = line["slope"] * x + line["offset"]
        >>> f = graphc.function([line, x], y, updates={calls: calls + 1})
        >>> f({"slope": 2, "offset": 1}, [1, 2, 3])
        array([3., 5., 7.])
        >>> calls.get_value()
        array(1)
    """
    policy = on_unused_input or config.on_unused_input
    definition = define(
        inputs,
        outputs,
        updates,
        givens,
        no_default_updates,
        rebuild_strict,
        allow_input_downcast,
        policy,
    )
    return Function(
        definition, get_mode(mode), name, config.profile if profile is None else profile
    )


def _unprofiled(mode: Mode, request: str, output: Variable) -> Function:
    with change_flags(device=request):
        return function([], output, mode, profile=False)
