"""The memory that a call really takes, as ``tracemalloc`` sees it."""

import tracemalloc

from graphc.pool import HOST_POOL


def with_megabytes(f, *arguments):
    """Return the results of a second call, and the most that it holds with no pooled memory."""
    f(*arguments)
    HOST_POOL.clear()
    tracemalloc.start()
    try:
        return f(*arguments), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
