"""Modes that watch each node as it runs, on the NumPy backend."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from graphc.backends import registry
from graphc.backends.device import Devices
from graphc.backends.lower import support
from graphc.backends.lower.partition import Partition
from graphc.backends.numpy.reference import NodeRunner
from graphc.compile.executor import Context, Executor
from graphc.compile.linking import Linked
from graphc.compile.mode import MODES, Mode
from graphc.compile.programs import Runner
from graphc.config import config
from graphc.errors import DebugModeError
from graphc.graph import Apply, FunctionGraph
from graphc.graph.cloning import clone_graph
from graphc.graph.interpreter import evaluate
from graphc.graph.trace import is_in_stable_form, origin
from graphc.opt.log import RewriteLog
from graphc.scalar.dtypes import float_limits, kind_of
from graphc.tensor import TensorVariable
from graphc.tensor.linalg.orthogonal import SVD
from graphc.tensor.linalg.spectra import Eigh

Monitor = Callable[[int, Apply, SimpleNamespace], object]


def are_close(got: object, expected: object, forgive_overflow: bool = False) -> bool:
    """Compare shapes, nan, inf and values; with ``forgive_overflow``, only what was finite."""
    if not isinstance(expected, np.ndarray):
        return True
    if not isinstance(got, np.ndarray):
        return False
    if (
        got.shape != expected.shape
        or got.dtype != expected.dtype
        or kind_of(expected.dtype) not in "fc"
    ):
        return got.dtype == expected.dtype and np.array_equal(got, expected)
    finite, tolerance = np.isfinite(expected), float(float_limits(expected.dtype).eps) ** 0.5
    floor = tolerance * min(np.abs(expected[finite]).max(initial=1), 1e3)
    close = np.isclose(got, expected, tolerance, floor, equal_nan=True)
    return bool((close | ~finite if forgive_overflow else close).all())


def _where(node: Apply) -> str:
    return f"{node.op}, built at {origin(node.outputs[0])},"


class _Replacements(RewriteLog):
    """Keeps a copy of both sides of each replacement, to be compared on each call's arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs: list[tuple[str, list[Any], list[Any]]] = []

    def check(self, name: str, fgraph: FunctionGraph, pairs: Sequence[tuple[Any, Any]]) -> None:
        self.pairs.append((name, *clone_graph(fgraph.inputs, [x for pair in pairs for x in pair])))

    def verify(self, arguments: Sequence[Any]) -> None:
        for name, inputs, sides in self.pairs:
            try:
                before = evaluate(inputs, sides[::2], arguments)
            except (AssertionError, IndexError, ValueError):
                continue  # it lies in a branch that is not taken, or the call itself will raise
            for x, old, new in zip(sides[::2], before, evaluate(inputs, sides[1::2], arguments)):
                if not are_close(new, old, forgive_overflow=True):
                    raise DebugModeError(
                        f"the rule {name!r} changed the value built at {origin(x)} from\n{old}\nto\n{new}"
                    )


class DebugMode(Mode):
    """Checks each rewrite, each op's ``view_map`` and ``destroy_map``, and each kernel against NumPy."""

    def __init__(
        self, optimizer: str | None = "fast_run", linker: str | None = None, **tags: Iterable[str]
    ) -> None:
        super().__init__("numpy", optimizer, **tags)

    def new_log(self) -> RewriteLog:
        return _Replacements()

    def checked_program(self, program: Runner, linked: Linked) -> Runner:
        def run(*arguments: object) -> list[object]:
            if isinstance(linked.log, _Replacements):
                linked.log.verify(arguments)
            return program(*arguments)

        return run

    def watch(self, run_node: NodeRunner, linked: Linked) -> NodeRunner:
        places = {}
        if config.device != "cpu":
            places[str(registry.host())] = Devices(registry.host())
        if (device := registry.working_accelerator(config.device)) and device.machine.shares_memory:
            places[str(device)] = Devices(registry.host(), device, offloads=True)

        @functools.cache
        def as_kernels(node: Apply, place: str) -> Runner:
            inputs = [x.type.make_variable() for x in node.inputs]
            fgraph = FunctionGraph(inputs, node.clone_with_new_inputs(inputs).outputs, clone=False)
            return Executor.of_graph(Context(Partition(fgraph, {}), places[place], {})).run

        def run(node: Apply, values: Sequence[Any]) -> Sequence[object]:
            before = copy.deepcopy(list(values))
            results = run_node(node, values)
            _check_aliasing(node, before, values, results)
            for place in places if support.has_kernel(node, True) else ():
                by_kernels = as_kernels(node, place)(*map(np.array, before))
                for y, ours, theirs in zip(node.outputs, results, by_kernels):
                    if not (are_close(theirs, ours) or _is_arbitrary_basis(node, y)):
                        raise DebugModeError(
                            f"{_where(node)} gives\n{ours}\non NumPy, but\n{theirs}\non {place}"
                        )
            return results

        return run


def _is_arbitrary_basis(node: Apply, y: TensorVariable) -> bool:
    """Eigenvectors and singular vectors may differ in sign, and in more where values are tied."""
    return isinstance(node.op, (Eigh, SVD)) and y.ndim == node.inputs[0].ndim


def _check_aliasing(
    node: Apply, before: Sequence[Any], values: Sequence[Any], results: Sequence[Any]
) -> None:
    arrays = [(k, x) for k, x in enumerate(values) if isinstance(x, np.ndarray)]
    overwritten = [values[k] for (k,) in node.op.destroy_map.values()]
    for position, x in arrays:
        if x.tobytes() != before[position].tobytes() and not any(
            x is other for other in overwritten
        ):
            raise DebugModeError(
                f"{_where(node)} changed input {position}, which is not in its destroy_map"
            )
    for output, y in enumerate(results):
        declared = [
            values[k]
            for table in (node.op.view_map, node.op.destroy_map)
            for k in table.get(output, ())
        ]
        for position, x in arrays if isinstance(y, np.ndarray) and not declared else ():
            if np.may_share_memory(x, y):
                raise DebugModeError(
                    f"{_where(node)} returned a view of input {position}, which is not in its view_map"
                )


class NanGuardMode(Mode):
    """Raises ``AssertionError`` at the first node that gets or makes a nan, an inf or a value past 1e10.

    Nothing is fused, so that the node is one that the user wrote. Of a stable form, which may
    compute what it then does not use, only the result is checked.
    """

    def __init__(
        self,
        nan_is_error: bool = True,
        inf_is_error: bool = True,
        big_is_error: bool = True,
        optimizer: str | None = "fast_run",
        linker: str | None = None,
        **tags: Iterable[str],
    ) -> None:
        super().__init__("numpy", optimizer, **tags)
        self.exclude |= {"fusion", "inplace"}
        self.nan_is_error = nan_is_error
        self.inf_is_error = inf_is_error
        self.big_is_error = big_is_error

    def parameters(self) -> dict[str, Any]:
        flags = ("nan_is_error", "inf_is_error", "big_is_error")
        return super().parameters() | {name: getattr(self, name) for name in flags}

    def _fault(self, value: object) -> str | None:
        if not isinstance(value, np.ndarray) or kind_of(value.dtype) not in "fc":
            return None
        tests = {
            "a nan": self.nan_is_error and np.isnan(value).any(),
            "an inf": self.inf_is_error and np.isinf(value).any(),
            "a value past 1e10": self.big_is_error
            and (np.abs(value[np.isfinite(value)]) > np.float64(1e10)).any(),
        }
        return next((what for what, found in tests.items() if found), None)

    def watch(self, run_node: NodeRunner, linked: Linked) -> NodeRunner:
        inputs, outputs = set(linked.fgraph.inputs), set(linked.fgraph.outputs)

        def run(node: Apply, values: Sequence[Any]) -> Sequence[object]:
            for x, value in zip(node.inputs, values):
                if x in inputs and (fault := self._fault(value)):
                    raise AssertionError(f"{_where(node)} got {fault} in the input {x}")
            results = run_node(node, values)
            checked = [
                value
                for y, value in zip(node.outputs, results)
                if not is_in_stable_form(y) or y in outputs
            ]
            for fault in filter(None, map(self._fault, checked)):
                raise AssertionError(f"{_where(node)} is the first node to make {fault}")
            return results

        return run


class MonitorMode(Mode):
    """Calls ``pre_func(i, node, fn)`` before each node runs, and ``post_func`` after it.

    ``i`` is the node's place in its graph. ``fn.inputs`` and ``fn.outputs`` hold a list of one
    value for each of the node's variables.
    """

    def __init__(
        self,
        pre_func: Monitor | None = None,
        post_func: Monitor | None = None,
        optimizer: str | None = "fast_run",
        linker: str | None = None,
        **tags: Iterable[str],
    ) -> None:
        super().__init__("numpy", optimizer, **tags)
        self.pre_func, self.post_func = pre_func, post_func

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"pre_func": self.pre_func, "post_func": self.post_func}

    def watch(self, run_node: NodeRunner, linked: Linked) -> NodeRunner:
        places = {node: place for place, node in enumerate(linked.fgraph.toposort())}

        def run(node: Apply, values: Sequence[object]) -> Sequence[object]:
            cells = SimpleNamespace(
                inputs=[[value] for value in values], outputs=[[None] for _ in node.outputs]
            )
            if self.pre_func:
                self.pre_func(places[node], node, cells)
            results = run_node(node, values)
            cells.outputs = [[value] for value in results]
            if self.post_func:
                self.post_func(places[node], node, cells)
            return results

        return run


MODES.update(DebugMode=DebugMode(), DEBUG_MODE=DebugMode(), NanGuardMode=NanGuardMode())
