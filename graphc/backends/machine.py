"""What schedules know of the machine that runs their kernels."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphc.backends.speeds import Speeds

_GROUPS_PER_GPU_UNIT = 16
LONGEST_LAUNCH = 50_000_000
"""Nanoseconds, by estimates that may be some times too low. Longer work is cut into parts, between
which Python can answer Ctrl-C, and a GPU can draw the screen."""


def fetch_runs(is_amd: bool, register_bytes: int) -> int:
    """Four runs are faster than one on Zen 3. On Zen 4 and on a Xeon, they are a fifth slower."""
    return 4 if is_amd and register_bytes <= 32 else 1


class Place(enum.Enum):
    """Whose memory a value is in."""

    HOST = "host"
    DEVICE = "device"


@dataclass(frozen=True)
class Costs:
    """Figures that no device reports. Only their rough size matters."""

    launch_nanoseconds: float = 7_000
    threads_nanoseconds: float = 100_000
    """The least work that is worth waking a CPU's other cores for."""
    memory_bytes_per_nanosecond: float = 40
    arithmetic_bytes_per_nanosecond: float = 160
    """Like the last, of one core of a CPU or of a whole GPU."""
    bus_bytes_per_nanosecond: float = 10
    latency_nanoseconds: float = 400
    """Of a load from a GPU's memory, with the barrier that waits for it."""
    double_slowness: float = 1
    """How many times as long a byte of float64 takes in arithmetic as one of float32."""
    work_item_slowness: float = 1
    """How many times as long one work-item takes over serial work as a core of the host."""
    fewest_fused_elements: int = 1 << 12
    """Do not fuse a product below this size: the result fits in L1, and unfused kernels are reused."""
    strided_load: float = 2
    """Instructions for each lane, like the next two."""
    strided_store: float = 3
    gather: float = 3
    fold: float = 40
    """Instructions to combine a vector's lanes, latency included."""

    @classmethod
    def of_gpu(cls, speeds: Speeds) -> Costs:
        """Take what the device's trial has measured. A multiply-add is one operation on 4 bytes."""
        return cls(
            launch_nanoseconds=speeds.launch_seconds * 1e9,
            memory_bytes_per_nanosecond=speeds.memory_bytes_per_second / 1e9,
            arithmetic_bytes_per_nanosecond=2 * speeds.float32_flops / 1e9,
            bus_bytes_per_nanosecond=speeds.bus_bytes_per_second / 1e9,
            double_slowness=max(speeds.float32_flops / (2 * speeds.float64_flops or 1), 1),
            work_item_slowness=30,
            fewest_fused_elements=1,
        )


class ProductTile(NamedTuple):
    """A group of ``side`` by ``side`` work-items, each with ``block`` by ``block`` sums of a product."""

    side: int
    block: int
    depth: int
    """How much of the inner axis it holds at a time."""

    @property
    def width(self) -> int:
        return self.side * self.block

    def __str__(self) -> str:
        return f"{self.width} x {self.width} x {self.depth} in groups of {self.side**2}"


class Tuning(NamedTuple):
    """The choices on a GPU that ``graphc tune`` makes by timing."""

    float32: ProductTile = ProductTile(16, 8, 8)
    float64: ProductTile = ProductTile(16, 4, 8)
    """The largest tiles of products."""
    map_group: int = 256
    """The size of a work-group in a large elementwise kernel."""
    row_group: int = 128
    """The size of a work-group that reduces a row of some thousand elements."""
    tile_rows: int = 64
    """The rows of a large temporary, such as an attention's scores, that a work-group takes."""


PRODUCT_TILES = [
    ProductTile(side, block, depth) for side in (16, 8) for block in (8, 4) for depth in (8, 16)
]
CHOICES: dict[str, Sequence[ProductTile | int]] = {
    "float32": PRODUCT_TILES,
    "float64": PRODUCT_TILES,
    "map_group": (64, 128, 256),
    "row_group": (32, 64, 128, 256),
    "tile_rows": (32, 64, 128),
}
"""For each field of ``Tuning``."""


@dataclass(frozen=True)
class Machine:
    """A device's limits, as it reports them. The defaults describe a small desktop processor."""

    is_gpu: bool = False
    """Whether it gets the GPU's schedule."""
    units: int = 2
    """A CPU's cores, or a GPU's compute units."""
    register_bytes: int = 32
    registers: int = 16
    lane_limit: int = 16
    """The most lanes that the target's language has."""
    has_masks: bool = False
    """Whether it loads and stores the first lanes of a vector in one instruction."""
    dots_pairs: bool = False
    """Whether it multiplies and sums pairs of bfloat16 as fast as single float32."""
    line_bytes: int = 64
    cache_bytes: int = 1 << 23
    """Of the last level; 0 if unknown."""
    fetch_runs: int = 1
    """How many runs of memory a core reads fastest at once."""
    follows_runs: bool = False
    """Whether it fetches several runs ahead better by itself than when it is asked to."""
    unit_cache_bytes: int = 1 << 19
    """What each unit can keep in a cache while it works on it."""
    items_per_unit: int = 1024
    """So many work-items hide the latency of a GPU unit's loads."""
    heavy_groups_per_unit: int = 2
    """So many work-groups of a product keep a GPU's unit busy, and should fit in its local memory."""
    group_limit: int = 256
    local_bytes: int = 1 << 15
    argument_bytes: int = 1024
    largest_allocation: int = 1 << 32
    fp64: bool = True
    has_fast_fp64: bool = True
    """If not, sums of float32 are compensated, and not widened."""
    shares_memory: bool = True
    """Whether kernels work on the host's own arrays."""
    pins_memory: bool = False
    """Whether it lies across a bus, which reaches pinned memory faster than any other."""
    builds_source: bool = False
    """Whether it runs kernels that users wrote in its own language."""
    nests_threads: bool = False
    """Whether a kernel can share another's tasks out among threads."""
    nests_barriers: bool = True
    """Whether its compiler can be trusted with barriers inside nested conditionals and loops."""
    sub_group_size: int = 0
    """How many neighbouring work-items can exchange values with no barrier."""
    tuning: Tuning = field(default_factory=Tuning)
    costs: Costs = Costs()

    @property
    def concurrent_groups(self) -> int:
        """About how many groups it works on at once."""
        return self.units * (_GROUPS_PER_GPU_UNIT if self.is_gpu else 1)

    @property
    def busy_items(self) -> int:
        """How many work-items keep a GPU busy."""
        return self.units * self.items_per_unit

    @property
    def most_lanes(self) -> int:
        """Two registers of float32 at a time, or four of float64, hide each one's latency."""
        return min(self.register_bytes // 2, self.lane_limit)

    @property
    def vector_bytes(self) -> int:
        return 4 * self.most_lanes


Machines = Mapping[Place, Machine]
"""The machine that runs the kernels on each place's memory."""
