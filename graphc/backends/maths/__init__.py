"""Every elementary and special function, once, as expressions of the kernel IR.

None calls the runtime, and none relies on a fused multiply-add for its accuracy.
"""
