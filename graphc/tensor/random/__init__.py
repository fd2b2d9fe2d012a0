"""Random numbers."""

from graphc.tensor.random.streams import RandomStreams
