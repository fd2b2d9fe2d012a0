"""What a device has been measured to do."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Speeds:
    """The figures that a device's trial takes once, and that are stored with its answer."""

    launch_seconds: float
    """Each of many queued empty launches."""
    wait_seconds: float
    """One launch and a finish."""
    bus_bytes_per_second: float
    """To or from pageable host memory, whichever is slower."""
    memory_bytes_per_second: float
    """Bytes read plus bytes written by a kernel that copies."""
    float32_flops: float
    """In a simple tiled product."""
    float64_flops: float
    """The same, or 0 without double precision."""

    def __str__(self) -> str:
        doubles = f"{self.float64_flops / 1e9:,.1f} in" if self.float64_flops else "no"
        return (
            f"launch {self.launch_seconds * 1e6:.1f} us, or {self.wait_seconds * 1e6:.1f} with a wait; "
            f"bus {self.bus_bytes_per_second / 1e9:,.1f} GB/s; "
            f"memory {self.memory_bytes_per_second / 1e9:,.1f} GB/s; "
            f"products {self.float32_flops / 1e9:,.1f} GFLOP/s in float32, {doubles} float64"
        )
