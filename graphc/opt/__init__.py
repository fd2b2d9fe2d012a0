"""The optimizer: rewrite rules, fusion, placement and the in-place pass."""

from graphc.opt.patterns import wildcard
from graphc.opt.rule import RULES, Rule, rule, unregister
