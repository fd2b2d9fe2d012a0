"""Running a graph for many examples at once, and the matrices of derivatives that this gives."""

from graphc.batching.mapping import vectorize, vectorize_graph, vmap
