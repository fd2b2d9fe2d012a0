"""Testing rules, ops and gradients. ``pytest -p graphc.testing.fixtures`` adds fixtures."""

from graphc.testing.gradients import GradientError, verify_grad
from graphc.testing.misses import explain_rule
from graphc.testing.rules import assert_rewrites, check_rule, rewritten, same_graph
