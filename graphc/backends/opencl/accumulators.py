"""Running totals of reductions: in registers, across lanes, and across a team's work-items."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.backends.opencl.expressions import Vectors
from graphc.backends.opencl.scopes import Blocks, Scope
from graphc.scalar.fused import Reduce, identity_of


class Accumulator:
    """Without double precision, a float64 sum is a float32 and the error that it has gathered."""

    def __init__(
        self, fold: Reduce, fp64: bool, blocks: Blocks, vectors: Vectors, scope: Scope
    ) -> None:
        self.fold, self.blocks, self.vectors = fold, blocks, vectors
        compensated = fold.acc_dtype == "float64" and not fp64
        self.dtype = "float32" if compensated or fold.acc_dtype == "float16" else fold.acc_dtype
        self.type = vectors.type(self.dtype)
        self.identity = vectors.literal(identity_of(fold.scalar_op, self.dtype), self.dtype)
        self.parts = [
            blocks.declare(self.type, self.identity, scope) for _ in range(1 + compensated)
        ]

    def combined(self, a: str, b: str) -> str:
        return self.vectors.primitive(self.fold.scalar_op.name, self.dtype, [a, b])

    def term(self, name: str, dtype: str, masked: bool) -> str:
        """Convert a value; with ``masked``, the lanes that do not count in a tail become the identity."""
        text, vectors = self.vectors.cast(name, dtype, self.dtype), self.vectors
        if masked:
            text = vectors.select(self.blocks.new_lanes(), text, self.identity, self.dtype)
        return self.blocks.declare(self.type, text)

    def add(self, others: Sequence[str]) -> None:
        total, declare = self.parts[0], self.blocks.declare
        if len(self.parts) == 2:  # Knuth's two-sum
            rounded = declare(self.type, f"{total} + {others[0]}")
            share = declare(self.type, f"{rounded} - {total}")
            error = f"(({total} - ({rounded} - {share})) + ({others[0]} - {share}))"
            self.blocks.add(f"{self.parts[1]} += {' + '.join([error, *others[1:]])};")
        self.blocks.add(f"{total} = {self.combined(total, others[0])};")

    def add_product(self, a: str, b: str) -> None:
        function, (total,) = self.vectors.expand("gc_add_product", self.dtype), self.parts
        self.blocks.add(f"{total} = {function}({total}, {a}, {b});")

    def across_lanes(self) -> None:
        """Leave the total of all lanes in each of them."""
        lanes = self.vectors.lanes
        for distance in (1 << bit for bit in reversed(range(lanes.bit_length() - 1))):
            swizzle = "".join(f"{lane ^ distance:x}" for lane in range(lanes))
            self.add([self.blocks.declare(self.type, f"{part}.s{swizzle}") for part in self.parts])

    def across_team(self, size: int) -> None:
        """Leave the total of all work-items in each of them, by a tree in local memory."""
        blocks = self.blocks
        arrays = [f"shared_{part}" for part in self.parts]
        for array, part in zip(arrays, self.parts):
            blocks.stack[0].lines.insert(0, f"local {self.type} {array}[{size}];")
            blocks.add(f"{array}[member] = {part};")
        blocks.add("barrier(CLK_LOCAL_MEM_FENCE);")

        def halve() -> None:
            self.add([blocks.declare(self.type, f"{array}[member + apart]") for array in arrays])
            for array, part in zip(arrays, self.parts):
                blocks.add(f"{array}[member] = {part};")

        def level() -> None:
            blocks.block("if (member < apart)", Scope(), halve)
            blocks.add("barrier(CLK_LOCAL_MEM_FENCE);")

        blocks.block(f"for (int apart = {size // 2}; apart > 0; apart /= 2)", Scope(), level)
        for array, part in zip(arrays, self.parts):
            blocks.add(f"{part} = {array}[0];")

    def result(self) -> str:
        total, *error = self.parts
        if error:  # once the total is not finite, neither is its error
            total = f"({error[0]} == {error[0]} ? {total} + {error[0]} : {total})"
        return self.vectors.cast(total, self.dtype, self.fold.dtype)
