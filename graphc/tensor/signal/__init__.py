"""Pooling, and convolution of plain images."""

from graphc.tensor.signal import conv, pool
