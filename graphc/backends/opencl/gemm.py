"""The GPU's matrix product: tiles in local memory, and a 4 x 4 block of sums in each work-item."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphc.backends.opencl.launch import Launch
from graphc.backends.opencl.library import Library
from graphc.backends.plan.memory import Kind, Value

_SOURCE = """\
kernel void NAME(global const long *numbers, global const E *a, const long a_at,
                 global const E *b, const long b_at, global E *c, const long c_at) {
#pragma OPENCL FP_CONTRACT ON
    const long rows = numbers[0], depth = numbers[1], columns = numbers[2];
    const long a_down = numbers[4], a_across = numbers[5], b_down = numbers[7], b_across = numbers[8];
    const long top = get_group_id(1) * 4 * SIDE, left = get_group_id(0) * 4 * SIDE, which = get_group_id(2);
    const int x = get_local_id(0), y = get_local_id(1);
    local E a_tile[DEPTH][4 * SIDE + 1], b_tile[DEPTH][4 * SIDE + 1];
    E sums[4][4];
    for (int i = 0; i < 4; i++) for (int j = 0; j < 4; j++) sums[i][j] = 0;
    a += a_at + which * numbers[3];
    b += b_at + which * numbers[6];
    for (long start = 0; start < depth; start += DEPTH) {
        for (int n = y * SIDE + x; n < DEPTH * 4 * SIDE; n += SIDE * SIDE) {
            // Neighbouring work-items read along whichever axis is dense.
            int k = a_across == 1 ? n % DEPTH : n / (4 * SIDE), m = a_across == 1 ? n / DEPTH : n % (4 * SIDE);
            a_tile[k][m] = top + m < rows && start + k < depth
                ? a[(top + m) * a_down + (start + k) * a_across] : 0;
            k = b_down == 1 ? n % DEPTH : n / (4 * SIDE), m = b_down == 1 ? n / DEPTH : n % (4 * SIDE);
            b_tile[k][m] = left + m < columns && start + k < depth
                ? b[(start + k) * b_down + (left + m) * b_across] : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < DEPTH; k++)
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++) sums[i][j] += a_tile[k][y + i * SIDE] * b_tile[k][x + j * SIDE];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) {
            const long row = top + y + i * SIDE, column = left + x + j * SIDE;
            if (row < rows && column < columns)
                c[c_at + which * numbers[9] + row * numbers[10] + column * numbers[11]] = sums[i][j];
        }
}
"""
_DEPTH = 16
_THIN = 4


@dataclass(frozen=True)
class GemmSpec:
    dtype: str
    side: int
    is_routine = False

    def render(self, name: str, library: Library) -> str:
        text = (
            _SOURCE.replace("NAME", name)
            .replace("SIDE", str(self.side))
            .replace("DEPTH", str(_DEPTH))
        )
        return library.specialize(text, self.dtype, 4)


def multiply(a: Value, b: Value, out: Value, plan: Any, device: Any) -> bool:
    """Plan ``out = a @ b`` for stacks of matrices, unless a plain loop suits them better."""
    count, rows, columns = out.shape
    if (
        device.schedule != "gpu"
        or out.dtype.name not in ("float32", "float64")
        or min(rows, columns, a.shape[2]) <= _THIN
    ):
        return False
    fitting = [
        side
        for side in (16, 8, 4, 2, 1)
        if side * side <= device.group_limit
        and 2 * _DEPTH * (4 * side + 1) * out.dtype.itemsize <= device.local_bytes // 2
    ]
    if not fitting or count > 65535:
        return False
    side = fitting[0]
    grid = (-(-columns // (4 * side)) * side, -(-rows // (4 * side)) * side, count)
    numbers = [rows, a.shape[2], columns, *a.steps, *b.steps, *out.steps]
    a, b = (plan.copied(x) if x.memory.kind is Kind.POSITIONS else x for x in (a, b))
    spec = GemmSpec(out.dtype.name, side)
    plan.launch(Launch(device, spec, [a, b, out], numbers, grid, (side, side, 1), plan.node), [out])
    return True
