"""A program in a form for people to read."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.ir.program import steps as ir
from graphc.backends.ir.program.counters import Counter, Moving, Phase
from graphc.backends.ir.program.storage import Kind, Storage, Symbolic
from graphc.backends.ir.sizes import Term
from graphc.backends.ir.strided import Strided
from graphc.backends.machine import Place

_LETTERS = {Kind.ARGUMENT: "a", Kind.CONSTANT: "c", Kind.TEMPORARY: "t", Kind.POSITIONS: "range"}
_LONGEST_UNNAMED = 20


class _Printer:
    """``definitions`` gathers a line for each storage, and each long size, that gets a name."""

    def __init__(self, program: ir.Program, kernels: Mapping[Kernel, str]) -> None:
        self.kernels, self.definitions = kernels, list[str]()
        self.names = {id(view.memory): f"a{k}" for k, view in enumerate(program.arguments)}
        self.counts = collections.Counter[str]()

    def name(self, thing: object, letter: str) -> str:
        if id(thing) not in self.names:
            self.names[id(thing)] = f"{letter}{self.counts[letter]}"
            self.counts[letter] += 1
        return self.names[id(thing)]

    def listed(self, parts: Iterable[object]) -> str:
        return ", ".join(map(self.text, parts))

    def operand(self, part: object) -> str:
        text = self.text(part)
        is_infix = isinstance(part, Term) and part.operator.template.startswith("{")
        return f"({text})" if " " in text and is_infix else text

    def term(self, term: Term) -> str:
        template = term.operator.template
        return template.format(
            *map(self.operand if template[0] == "{" else self.text, term.operands)
        )

    def size(self, root: Term) -> str:
        pending = [root]
        while id(root) not in self.names:
            term = pending[-1]
            terms = [x for x in term.operands if isinstance(x, Term)]
            if missing := [x for x in terms if id(x) not in self.names]:
                pending.append(missing[0])
                continue
            if len(text := self.term(pending.pop())) > _LONGEST_UNNAMED or not terms:
                self.definitions.append(f"{self.name(term, 'n')} = {text}")
            self.names.setdefault(id(term), text)
        return self.names[id(root)]

    def storage(self, storage: Storage) -> str:
        if id(storage) not in self.names and storage.kind in (Kind.TEMPORARY, Kind.CONSTANT):
            is_constant, where = (
                storage.kind is Kind.CONSTANT,
                "device " * (storage.place is Place.DEVICE),
            )
            held = self.text(storage.elements if is_constant else storage.nbytes)
            held = held if is_constant else f"{where}memory({held})"
            self.definitions.append(f"{self.name(storage, _LETTERS[storage.kind])} = {held}")
        return self.name(storage, _LETTERS[storage.kind])

    def text(self, part: object) -> str:
        match part:
            case Term():
                return self.size(part)
            case Strided(storage, dtype, shape, strides, offset):
                start = "" if type(offset) is int and not offset else f" from {self.text(offset)}"
                axes = ", ".join(
                    f"{self.text(n)} by {self.text(s)}" for n, s in zip(shape, strides)
                )
                return f"{self.storage(storage)}:{dtype}[{axes}{start}]".replace("[ ", "[")
            case Moving(base, phases, strides):
                terms = [f"{self.text(p)} * {self.operand(s)}" for p, s in zip(phases, strides)]
                return " + ".join([self.text(base), *terms]).removeprefix("0 + ")
            case Phase(counter, period, shift, is_ring):
                count = f"({self.text(counter)} + {self.text(shift)})"
                count = self.text(counter) if count.endswith(" + 0)") else count
                return f"{count} % {self.operand(period)}" if is_ring else count
            case Counter():
                return self.name(part, "step")
            case Symbolic(_, values):
                return f"[{self.listed(values)}]"
            case tuple():
                return f"({self.listed(part)})"
            case np.ndarray():
                return np.array2string(part, threshold=4, edgeitems=1).replace("\n", "")
        return str(part)

    def action(self, step: ir.Step) -> str:
        results, inputs = self.listed(step.writes), self.listed(step.reads)
        match step:
            case ir.Launch(_, kernel, _, scalars, groups, size):
                given = [f"{x.name}={self.text(n)}" for x, n in zip(kernel.scalars, scalars)]
                call = f"{self.kernels.get(kernel, 'inline')}({', '.join([inputs, *given])})"
                return f"launch {call} in {self.text(groups)} groups of {size}"
            case ir.Read(_, counter):
                return f"{self.text(counter)} = {inputs}"
            case ir.Compute(_, loop):
                return f"{results} = compute {loop.body}({inputs})"
            case ir.HostCall(node) | ir.SourceLaunch(node) if node:
                how = "perform" if isinstance(step, ir.HostCall) else "launch"
                return f"{results} = {how} {node.op}({inputs})"
        return f"{results} = {type(step).__name__.lower()} {inputs}"

    def block(self, header: str, steps: ir.Steps) -> Iterator[str]:
        yield f"{header}:"
        for step in steps:
            if isinstance(step, ir.Repeat):
                counted = f"{self.text(step.counter)} in 0 .. {self.text(step.count)}"
                lines = [*self.block(f"repeat {counted}", step.body)]
                lines += [f"  until {self.text(step.stop)}"] if step.stop else []
            elif isinstance(step, ir.Merged):
                lines = [*self.block(f"launch {self.kernels.get(step.kernel)} for", step.steps)]
            elif isinstance(step, ir.Branch):
                lines = [*self.block(f"if {self.text(step.condition)}", step.if_true)]
                lines += self.block("else", step.if_false)
            else:
                lines = [self.action(step)]
            yield from (f"  {line}" for line in lines)


def program_text(program: ir.Program, kernels: Mapping[Kernel, str], guards: bool = False) -> str:
    """A view lists each axis as ``size by stride``. ``kernels`` gives each kernel's name."""
    printer = _Printer(program, kernels)
    header, *body = printer.block(f"program({printer.listed(program.arguments)})", program.steps)
    refusal = program.refusal and f"  refuse, as {program.refusal.reason}"
    body.append(refusal or f"  return {printer.listed(program.results)}")
    terms = program.sizes.terms if guards else []
    checks = [f"  guard {printer.text(term)} is {term.hint}" for term in terms if term.is_guard]
    return "\n".join([header, *[f"  {line}" for line in printer.definitions], *checks, *body])


def steps_text(program: ir.Program, steps: ir.Steps, kernels: Mapping[Kernel, str]) -> str:
    """Print some of a program's steps, after the sizes and the storages that they name."""
    printer = _Printer(program, kernels)
    _, *body = printer.block("", steps)
    return "\n".join([*printer.definitions, *(line.removeprefix("  ") for line in body)])
