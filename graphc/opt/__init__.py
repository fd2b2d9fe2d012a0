"""The optimizer: rewrite rules, fusion, placement and the in-place pass."""

from graphc.opt import pipeline
from graphc.opt.patterns import wildcard
from graphc.opt.rule import RULES, Rule, rule, unregister
from graphc.opt.target import Target
