"""The optimizer: rewrite rules, fusion, placement and the in-place pass."""

from graphc.opt.target import Target
