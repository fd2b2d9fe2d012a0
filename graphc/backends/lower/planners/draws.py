"""Lowers gamma draws to a kernel."""

from __future__ import annotations

from graphc.backends.ir.program.storage import View
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.backends.lower.planners.views import moved_to
from graphc.backends.machine import Place
from graphc.backends.schedule import gamma_draws
from graphc.graph import Apply
from graphc.tensor.random.samplers import GammaDraws

_MOST_ON_DEVICE = 64
"""They are made in turn, so for more a trip to the host beats one work-item."""
_NANOSECONDS = 20


@planner(GammaDraws)
def plan_gamma_draws(plan: Plan, node: Apply, state: View, shapes: View) -> View:
    if state.shape != (2,):
        raise ValueError(f"a random state has two words, got shape {state.shape}")
    if not shapes.size:
        return plan.allocate(shapes.shape, "float64")
    home = plan.place
    place = home if shapes.size <= _MOST_ON_DEVICE else Place.HOST
    given = [x if place is home else moved_to(plan, x, place) for x in (state, shapes)]
    with plan.located(place):
        result = plan.allocate(shapes.shape, "float64")
        if plan.machine.fp64:
            views = dict(zip(("state", "shapes"), map(plan.copied, given)), result=result)
            duration = result.size * _NANOSECONDS * plan.machine.costs.work_item_slowness
            plan.launch(
                gamma_draws.gamma_kernel(), views, {gamma_draws.COUNT: result.size}, duration
            )
        else:
            plan.perform(given, [result])
    return result if place is home else moved_to(plan, result, home)
