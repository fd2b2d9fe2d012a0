"""The host's own processor: kernels as LLVM IR, compiled in this process, and run on its threads."""
