"""Fusing elementwise ops, reductions and gathers into nodes that are one kernel each."""

from graphc.opt.fusion.grouping import fuse
