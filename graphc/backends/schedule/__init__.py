"""From a ``Loop`` to a ``Kernel``: the plain nest, and the transforms that suit it to a machine."""
