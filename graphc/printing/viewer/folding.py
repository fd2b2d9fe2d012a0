"""Folds the cards of each of the user's scopes into one card, which opens on a click."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from graphc.graph.outline import scopes_from_calls
from graphc.graph.trace import NO_SCOPE
from graphc.printing.viewer.cards import Card
from graphc.printing.viewer.layout import LARGEST_UNCUT

_MOST_TAGS = 4
"""Of more inputs or outputs than that, only the first is drawn beside the scopes."""

AddScene = Callable[[Sequence[Card]], int]


def _in_sight(tags: list[int]) -> list[int]:
    return tags if len(tags) <= _MOST_TAGS else tags[:1]


def scoped_by_function(cards: Sequence[Card]) -> Sequence[Card]:
    """In a graph that has no scopes and would fill several sheets, each call is a scope."""
    if len(cards) <= LARGEST_UNCUT or any(card.scope for card in cards):
        return cards
    scopes = iter(scopes_from_calls([card.calls for card in cards if card.formula]))
    return [replace(card, scope=next(scopes)) if card.formula else card for card in cards]


def _groups(cards: Sequence[Card]) -> dict[int, str]:
    """Name the outermost scope that sets each card apart. A result goes with what computes it."""
    nodes = [k for k, card in enumerate(cards) if card.formula]
    levels = zip(*[cards[k].scope for k in nodes])
    depth = len([*itertools.takewhile(lambda names: len(set(names)) == 1, levels)])
    groups = {k: (*cards[k].scope, NO_SCOPE)[depth] for k in nodes}
    if len(set(groups.values())) < 2:
        return {}
    results = [k for k, card in enumerate(cards) if card.kind == "result"]
    outputs = [k for k in results if not cards[k].name.startswith("update")]
    in_sight = _in_sight(sorted(outputs, key=lambda k: cards[k].name))
    for k in results:
        sources = [groups[j] for j in cards[k].reads if j in groups]
        if sources and k not in in_sight:
            groups[k] = sources[0]
    return groups


def _inside(cards: Sequence[Card], members: Sequence[int]) -> list[Card]:
    """Return some cards, with a tag for each value that they read from the others."""
    outside = dict.fromkeys(j for k in members for j in cards[k].reads).keys() - members
    places = {k: place for place, k in enumerate(sorted([*outside, *members]))}
    used = {name for k in members for name in cards[k].uses}

    def moved(k: int) -> Card:
        card = cards[k]
        if k not in outside:
            return replace(card, reads=[places[j] for j in card.reads])
        kind = "value" if card.formula else card.kind
        values = {name: text for name, text in card.values.items() if name in used}
        name, types = ", ".join(values) or card.name, [*values.values()] or card.types
        return Card(kind, name, types, values=values, origins=card.origins)

    return [*map(moved, places)]


def _cover(name: str, inside: Sequence[Card], add: AddScene) -> Card:
    nodes = [card for card in inside if card.formula]
    size = f"{len(nodes)} node{'s' * (len(nodes) > 1)}"
    card = Card("scope", name, [size], "scope", [name], inner={"inside": add(folded(inside, add))})
    card.is_changed = any(node.is_changed for node in nodes)
    card.seconds = sum(node.seconds or 0 for node in nodes) or None
    return card


def folded(cards: Sequence[Card], add: AddScene) -> list[Card]:
    """Return the cards with one for each scope, whose own scene is given to ``add``.

    Edges show how the data flows forward. Gradients, parameters, masks and sizes would tie every
    scope to every other, so they are drawn only inside.
    """
    if not (groups := _groups(cards)):
        return list(cards)
    members = collections.defaultdict[str | int, list[int]](list)
    for k in range(len(cards)):
        members[groups.get(k, k)].append(k)

    inputs = _in_sight([k for k, card in enumerate(cards) if card.kind in ("input", "value")])

    def is_drawn(k: int, j: int) -> bool:
        if k not in groups:
            return True
        if j not in groups:
            return j in inputs
        is_data = any(kind.startswith(("float", "complex")) for kind in cards[j].types)
        return is_data and not (cards[k].is_gradient or cards[j].is_gradient)

    reads = {
        key: dict.fromkeys(groups.get(j, j) for k in own for j in cards[k].reads if is_drawn(k, j))
        for key, own in members.items()
    }
    read = {source for sources in reads.values() for source in sources}
    kept = [k for k in members if isinstance(k, str) or reads[k] or k in read]
    places = {key: place for place, key in enumerate(kept)}
    return [
        replace(
            _cover(key, _inside(cards, members[key]), add) if isinstance(key, str) else cards[key],
            reads=[places[source] for source in reads[key] if source != key],
        )
        for key in kept
    ]
