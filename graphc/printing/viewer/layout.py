"""Where cards and edges go. Graphviz lays them out in layers, and is told only their sizes."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphc.printing.viewer.cards import Card

# In pixels, to go with the fonts in page.css.
_LETTER, _SMALL_LETTER, _LINE, _PADDING, _TAG_HEIGHT = 7.9, 6.7, 18, 12, 24
_FIGURE_LETTERS, _PREVIEW_HEIGHT, _SHEET_GAP = 15, 132, 110
_PIXELS_PER_INCH = 72

LARGEST_UNCUT, _CARDS_A_SHEET = 120, 40
"""One layered drawing of thousands of nodes is a thread beside a bundle of long edges, and takes
minutes. So a large graph is cut into sheets, on which a tag stands for a value from another."""
_SCREEN_ASPECT = 1.5

Size = tuple[int, int]
Drawing = tuple[Size, list[Size], list[tuple[int, int, str]]]
"""Its size, each box's corner, and each edge as two boxes and an SVG path."""


class Box(NamedTuple):
    card: int
    is_tag: bool
    x: int
    y: int
    width: int
    height: int


@dataclass
class Sheet:
    caption: str
    width: int
    height: int
    boxes: list[Box]
    edges: list[tuple[int, int, str]]
    x: int = 0
    y: int = 0


def _columns(text: str) -> int:
    return (
        len(text)
        if text.isascii()
        else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
    )


def _size(card: Card, is_tag: bool) -> Size:
    if is_tag:
        width = _columns(card.name) * _LETTER + (_columns(card.types[0]) + 1) * _SMALL_LETTER
        return math.ceil(width) + 2 * _PADDING, _TAG_HEIGHT
    lines, footer = card.shown(), _columns(card.footer()) + _FIGURE_LETTERS * bool(card.seconds)
    previews = bool(card.inner) and card.kind != "scope"
    width = max(max(map(_columns, lines)) * _LETTER, footer * _SMALL_LETTER, 260 * previews)
    height = (len(lines) + 1) * _LINE + _PADDING + _PREVIEW_HEIGHT * previews
    return math.ceil(width) + 2 * _PADDING, height


def _layered(sizes: Sequence[Size], edges: Iterable[tuple[int, int]]) -> Drawing:
    try:
        import pygraphviz  # it takes a tenth of a second, and few programs draw
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "drawing a graph needs PyGraphviz: run `pip install pygraphviz`. On free-threaded Python "
            "and Windows on Arm, which have no wheel, first install Graphviz and a C compiler. "
            "`debugprint` and `explain` work without it",
            name="pygraphviz",
        ) from error

    graph = pygraphviz.AGraph(directed=True, nodesep=0.3, ranksep=0.42, nslimit=20)
    graph.node_attr.update(shape="box", label="", fixedsize=True)
    graph.edge_attr.update(arrowhead="none")
    for k, (width, height) in enumerate(sizes):
        graph.add_node(k, width=width / _PIXELS_PER_INCH, height=height / _PIXELS_PER_INCH)
    graph.add_edges_from(edges)
    header, *rows = map(str.split, graph.draw(format="plain", prog="dot").decode().splitlines())

    def point(x: str, y: str) -> Size:
        down = float(header[3]) - float(y)
        return round(float(x) * _PIXELS_PER_INCH), round(down * _PIXELS_PER_INCH)

    centres = {int(row[1]): point(*row[2:4]) for row in rows if row[0] == "node"}
    corners = [(centres[k][0] - w // 2, centres[k][1] - h // 2) for k, (w, h) in enumerate(sizes)]
    paths = []
    for _, tail, head, count, *numbers in (row for row in rows if row[0] == "edge"):
        points = map(point, numbers[: 2 * int(count) : 2], numbers[1::2])
        start, *rest = (f"{x} {y}" for x, y in points)
        paths.append((int(tail), int(head), f"M{start}C{' '.join(rest)}"))
    return point(header[2], "0"), corners, paths


class Layout:
    """Remembers its drawings, as most of a graph is the same from one stage to the next."""

    def __init__(self) -> None:
        self.drawings: dict[object, Drawing] = {}

    def _sheet(self, caption: str, cards: Sequence[Card], members: Sequence[int]) -> Sheet:
        boxes: list[tuple[int, bool]] = []
        places: dict[int, int] = {}
        edges = []

        def place(k: int, is_tag: bool) -> int:
            boxes.append((k, is_tag))
            places[k] = len(boxes) - 1
            return places[k]

        # Scopes may read each other in both directions, so a card may be read before its turn.
        here = {k for k in members if cards[k].formula}

        def box_of(k: int) -> int:
            # Parameters are read far apart, so each reader gets a tag of its own.
            is_placed = k in places and cards[k].kind != "shared"
            return places[k] if is_placed else place(k, k not in here)

        for k in members:
            tails = [*map(box_of, cards[k].reads)]
            head = box_of(k)
            edges += [(tail, head) for tail in tails]
        sizes = [_size(cards[k], is_tag) for k, is_tag in boxes]
        if (key := (*sizes, None, *edges)) not in self.drawings:
            self.drawings[key] = _layered(sizes, edges)
        extent, corners, paths = self.drawings[key]
        placed = [Box(*box, *corner, *size) for box, corner, size in zip(boxes, corners, sizes)]
        return Sheet(caption, *extent, placed, paths)

    def sheets(self, cards: Sequence[Card], parts: dict[str, range]) -> list[Sheet]:
        """Lay out each captioned part of the cards, and set the sheets in rows."""
        sheets = []
        for caption, part in parts.items():
            members = [k for k in part if cards[k].formula or cards[k].reads] or part
            count = 1 if len(members) <= LARGEST_UNCUT else -(-len(members) // _CARDS_A_SHEET)
            for k in range(count):
                label = f"{caption} {k + 1} of {count}".strip() if count > 1 else caption
                share = members[k * len(members) // count : (k + 1) * len(members) // count]
                sheets.append(self._sheet(label, cards, share))
        area = sum((s.width + _SHEET_GAP) * (s.height + _SHEET_GAP) for s in sheets)
        x = y = bottom = 0
        for k, sheet in enumerate(sheets):
            if k > 1 and x + sheet.width / 2 > math.sqrt(area * _SCREEN_ASPECT):
                x, y = 0, bottom + _SHEET_GAP
            sheet.x, sheet.y = x, y
            x, bottom = x + sheet.width + _SHEET_GAP, max(bottom, y + sheet.height)
        return sheets
