"""Count what each workload asks of a large GPU, from its programs alone. Nothing runs."""

import argparse
import collections
import dataclasses
import functools
import math
import operator
import warnings
from types import SimpleNamespace

import numpy as np

import graphc
from benchmarks.systems import graphc_namespace
from benchmarks.workloads import WORKLOADS
from graphc.backends import registry
from graphc.backends.device import Devices
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.walk import header, walk
from graphc.backends.ir.program import steps as program_ir
from graphc.backends.ir.program.rewriting import bound
from graphc.backends.ir.program.storage import Kind, known
from graphc.backends.ir.program.waits import Waits
from graphc.backends.ir.strided import Strided, dense_strides
from graphc.backends.lower.partition import Segment
from graphc.backends.lower.segments import lower
from graphc.backends.machine import Costs, Machine, Place
from graphc.backends.opencl.arguments import Entry
from graphc.backends.speeds import Speeds
from graphc.compile.backend import Backend
from graphc.compile.linking import link

LARGE_GPU = Machine(
    is_gpu=True,
    units=128,
    register_bytes=16,
    line_bytes=128,
    group_limit=1024,
    local_bytes=48 << 10,
    argument_bytes=4096,
    largest_allocation=6 << 30,
    has_fast_fp64=False,
    shares_memory=False,
    costs=Costs.of_gpu(Speeds(5e-6, 1e-5, 1.2e10, 9e11, 1e13, 5e11)),
)
MILLION = 10**6
_ARITHMETIC = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge")},
    "div": operator.floordiv,
    "rem": operator.mod,
    "and": operator.and_,
    "shr": operator.rshift,
    "select": lambda condition, a, b: a if condition else b,
    "local_id": lambda: 0,
}


def _value(x, values):
    """Evaluate an index for the first work-item, or raise ``KeyError`` if it depends on data."""
    if isinstance(x, ir.Operation):
        return _ARITHMETIC[x.name](*[_value(y, values) for y in x.operands])
    return x.value if isinstance(x, ir.Literal) else values[x]


def _accesses(block, values, items):
    """Count the elements that the first work-item loads or stores. A search counts as one step."""
    total = 0
    for statement in block:
        loads = [x for x in walk(*header(statement)) if isinstance(x, ir.Load)]
        total += sum(x.type.lanes for x in loads if x.pointer.space is ir.Space.GLOBAL)
        try:
            match statement:
                case ir.Let(var, value):
                    values[var] = _value(value, values)
                case ir.For(var, start, stop, step, body, kind):
                    start, stop, step = (_value(x, values) for x in (start, stop, step))
                    step = {ir.LoopKind.PARALLEL: items, ir.LoopKind.GROUP: stop}.get(kind, step)
                    steps = len(range(start, stop, step))
                    total += steps * _accesses(body, values | {var: start}, items)
                case ir.If(_, body, otherwise):
                    total += max(_accesses(arm, values, items) for arm in (body, otherwise))
                case ir.While():
                    raise KeyError
        except KeyError:
            total += _accesses(getattr(statement, "body", ()), values, items)
    return total


def _traffic(launch):
    """Count what is loaded and what is stored, each once. Where a view's size is lost, take its storage's."""
    kernel, sizes = launch.kernel, collections.Counter()
    uses = collections.Counter(x.pointer for x in walk(*kernel.body) if isinstance(x, ir.Load))
    stores = collections.Counter(
        x.target.pointer for x in walk(*kernel.body) if isinstance(x, ir.Store)
    )
    for pointer, x in zip(kernel.pointers, launch.views):
        distinct = math.prod(n for n, step in zip(x.shape, x.steps) if step) * x.dtype.itemsize
        for way, pointers in enumerate((uses - stores, stores)):
            sizes[x.memory, way] += (distinct or x.memory.nbytes) * (pointer in pointers)
    return sum(min(nbytes, storage.nbytes) for (storage, _), nbytes in sizes.items())


@dataclasses.dataclass
class Budget:
    """Of one call. A loop counts all its steps, and a choice both its sides."""

    launches: int = 0
    waits: int = 0
    bytes_moved: int = 0
    fewest_groups: int | None = None
    """Among the kernels over a million elements."""
    serial_work: int = 0
    """The most elements that one work-item loads and stores, but for whole loops in one launch."""
    wide_kernels: int = 0
    """Those that index with 64 bits, again but for whole loops."""
    double_kernels: int = 0
    bytes_given: int = 0
    """Of the arguments and the results, without the shared values."""
    least_bytes: int = 0
    """What any program must load and store: the arguments, the results, and each state twice."""
    most_groups: int = 0
    temporary_bytes: int = 0
    """Of the largest temporary."""
    global_bytes: int = 0
    """Of the arrays that launches read or write, each counted once for each launch."""
    entries: dict[Entry, None] = dataclasses.field(default_factory=dict, repr=False)

    def _add_launch(self, launch, times):
        kernel = launch.kernel
        self.launches += times
        self.entries[Entry.of(launch)] = None
        self.most_groups = max(self.most_groups, launch.groups)
        self.global_bytes += times * _traffic(launch)
        temporaries = [x.memory.nbytes for x in launch.views if x.memory.kind is Kind.TEMPORARY]
        self.temporary_bytes = max([self.temporary_bytes, *temporaries])
        expressions = [x for x in walk(*kernel.body) if isinstance(x, ir.Expression)]
        self.double_kernels += any(x.type.dtype.needs_fp64 for x in expressions)
        if isinstance(launch, program_ir.Inlined) and not any(x.blocks for x in launch.steps):
            for member in launch.steps:
                self._add_work(member)
        elif not isinstance(launch, program_ir.Merged):
            self._add_work(launch)

    def _add_work(self, launch):
        if launch.is_plain:
            return
        kernel, items = launch.kernel, launch.groups * launch.group_size
        work = _accesses(kernel.body, dict(zip(kernel.scalars, launch.scalars)), items)
        self.serial_work = max(self.serial_work, work)
        self.wide_kernels += kernel.index_bits == 64
        if min(work * items, max(x.size for x in launch.views)) > MILLION:
            self.fewest_groups = min(self.fewest_groups or launch.groups, launch.groups)

    def add(self, steps, waits, times=1):
        for step in steps:
            self.waits += times * (step in waits.steps)
            if isinstance(step, program_ir.Launch):
                if step.place is Place.DEVICE:
                    self._add_launch(step, times)
            elif isinstance(step, program_ir.Transfer):
                self.bytes_moved += times * step.source.nbytes
            else:
                for block in step.blocks:
                    self.add(block, waits, times * getattr(step, "count", 1))


def _stand_in(x, shape, value=None):
    if x.type.device != "host":
        return Strided(None, x.type.numpy_dtype, tuple(shape), dense_strides(shape))
    return np.zeros(shape, x.dtype) if value is None else np.asarray(value)


def _add_parts(budget, linked, parts, values):
    context = linked.executor.context
    pending = collections.deque(parts)
    while pending:
        part = pending.popleft()
        given = [x.data if isinstance(x, graphc.Constant) else values[x] for x in part.inputs]
        if not isinstance(part, Segment):
            if any(y.type.device != "host" for y in (*part.inputs, *part.outputs)):
                raise NotImplementedError(f"{part.op} is in no program")
            values.update(zip(part.outputs, context.runner_for(part)(part, given)))
            continue
        program = lower(part, context.partition, given, context.devices.machines)
        program = bound(program)
        if program.refusal:
            cut = context.partition.around(program.refusal.node, part)
            pending.extendleft(reversed(cut))
            continue
        before = budget.launches, budget.bytes_moved
        budget.add(program.steps, Waits(program.steps))
        budget.waits += before != (budget.launches, budget.bytes_moved)
        for y, view in zip(part.outputs, program.results):
            values[y] = _stand_in(y, view.shape, known(view))


def budget_of(formula, data, n_states=0, machine=LARGE_GPU):
    """The last ``n_states`` of the formula's results replace its first arguments, which are shared."""
    states = [graphc.shared(x, borrow=True) for x in data[:n_states]]
    inputs = [graphc.tensor.tensor(x.dtype.name, (False,) * x.ndim) for x in data[n_states:]]
    floats = [x.dtype.name for x in data if x.dtype.kind == "f"] or ["float32"]
    device = SimpleNamespace(machine=machine)
    with graphc.change_flags(floatX=floats[0]), warnings.catch_warnings():
        warnings.simplefilter("ignore", graphc.errors.DeviceWarning)
        results = formula(*states, *inputs)
        count, mode = len(results) - n_states, graphc.compile.get_mode("FAST_RUN")
        plain = graphc.function(
            inputs, results[:count], "FAST_COMPILE", list(zip(states, results[count:]))
        )
        fgraph = plain.definition.graph(plain.get_shared())
        backend = Backend(Devices(registry.host(), device), moves=True)
        linked = link(fgraph, mode, "auto", backend=backend)
        arrays = [*data[n_states:], *[x.get_value(borrow=True) for x in plain.get_shared()]]
        values = {x: _stand_in(x, a.shape, a) for x, a in zip(fgraph.inputs, arrays)}
        _add_parts(budget := Budget(), linked, linked.executor.parts, values)
    budget.bytes_given = sum(
        x.nbytes for x in (*data[n_states:], *map(values.get, fgraph.outputs[:count]))
    )
    budget.least_bytes = budget.bytes_given + 2 * sum(x.nbytes for x in data[:n_states])
    return budget


def workload_budget(workload, data, fp64):
    formula = functools.partial(workload.formula, graphc_namespace())
    return budget_of(formula, data, workload.n_states, dataclasses.replace(LARGE_GPU, fp64=fp64))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.budgets", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or sets; default: all")
    parser.add_argument("--no-fp64", action="store_true", help="for a GPU without float64")
    options = parser.parse_args()
    print(
        "| workload | launches | waits | bytes moved | fewest groups | serial work | traffic / least |"
    )
    print("| --- |" + " --: |" * 6)
    for workload in WORKLOADS.values():
        if not options.names or {workload.name, workload.group} & set(options.names):
            data = workload.data(np.random.default_rng(0), 1)
            budget = workload_budget(workload, data, not options.no_fp64)
            cells = ["-" if x is None else f"{x:,}" for x in [*vars(budget).values()][:5]]
            cells.append(f"{budget.global_bytes / budget.least_bytes:.1f}")
            print(f"| {workload.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
