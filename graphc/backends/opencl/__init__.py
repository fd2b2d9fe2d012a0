"""The OpenCL backend: devices, schedules, kernels and their cache."""
