"""Products of three or more tensors, whose order is chosen once their shapes are known."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from graphc.graph import Apply
from graphc.graph.op import Shapes, parametrized
from graphc.graph.size import Size
from graphc.scalar.holomorphic import holomorphic
from graphc.tensor.host import HostOp
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable as Tensor, as_tensor_variable
from graphc.tensor.weak import in_common_dtype

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

Item = TypeVar("Item")
Group = frozenset[int]
"""The positions of the terms that a partial product is made of."""

_MOST_FOR_FULL_SEARCH = 6


class Pairing(NamedTuple):
    left: Group
    right: Group
    letters: str
    """The axes of their product: those of both come first."""


def spare_letters() -> Iterator[str]:
    """Yield letters that no user can write."""
    return map(chr, itertools.count(0x100))


def size_class(size: int) -> range:
    """Return the sizes that the choice of an order takes for this one: they span half an octave."""
    power = max(size * size, 1).bit_length() - 1
    return range(math.isqrt((1 << power) - 1) + 1, math.isqrt((2 << power) - 1) + 1)


@functools.lru_cache(maxsize=256)
def _cheapest_groups(terms: tuple[str, ...], sizes: tuple[tuple[str, int], ...]) -> list[Group]:
    """List the operands and the partial products on the way to the last term."""
    pending, size_of = [frozenset([k]) for k in range(len(terms) - 1)], dict(sizes)
    groups, path = [*pending], [range(len(pending))]
    if len(size_of) <= len(string.ascii_letters):
        renamed = str.maketrans(dict(zip(size_of, string.ascii_letters)))
        subscripts = f"{','.join(terms[:-1])}->{terms[-1]}".translate(renamed)
        models = [np.broadcast_to(False, [size_of[letter] for letter in own]) for own in terms[:-1]]
        search = "optimal" if len(pending) <= _MOST_FOR_FULL_SEARCH else "greedy"
        path = np.einsum_path(subscripts, *models, optimize=(search, 2**62))[0][1:]
    for taken in path:
        made = [*itertools.accumulate([pending[k] for k in sorted(taken)], operator.or_)]
        pending = [*(group for k, group in enumerate(pending) if k not in taken), made[-1]]
        groups += made[1:]
    return groups


@parametrized
class Einsum(HostOp):
    """The term at ``result``, from the others. Each letter is once in each of two or more terms.

    A gradient has the same terms and another result. So all follow one tree of products, from
    different ends, and a plan can share their partial products.
    """

    terms: tuple[str, ...]
    result: int

    def __post_init__(self) -> None:
        every = "".join(self.terms)
        if any(own.count(c) > 1 or every.count(c) < 2 for own in self.terms for c in own):
            raise ValueError(f"each letter must be once in each of several terms: {self.terms}")

    def by_term(self, inputs: Sequence[Item]) -> dict[int, Item]:
        positions = [k for k in range(len(self.terms)) if k != self.result]
        return dict(zip(positions, inputs, strict=True))

    def _by_letter(self, shapes: Sequence[Sequence[Item]]) -> list[tuple[str, Item]]:
        terms = self.by_term(shapes).items()
        return [pair for k, shape in terms for pair in zip(self.terms[k], shape, strict=True)]

    def make_node(self, *inputs: TensorLike) -> Apply:
        return super().make_node(*in_common_dtype([*map(as_tensor_variable, inputs)], sums=True))

    def output_types(self, *inputs: Tensor) -> list[TensorType]:
        known = {c: n for c, n in self._by_letter([x.type.shape for x in inputs]) if n is not None}
        return [TensorType(inputs[0].dtype, shape=[*map(known.get, self.terms[self.result])])]

    def sizes(self, shapes: Sequence[Sequence[Size]]) -> dict[str, Size]:
        """Return each letter's size, or raise ``ValueError`` if it has two."""
        sizes = dict(pairs := self._by_letter(shapes))
        if any(size != sizes[letter] for letter, size in pairs):
            raise ValueError(f"the sizes of the axes that are multiplied together differ: {shapes}")
        return sizes

    def pairings(self, sizes: Mapping[str, int]) -> list[Pairing]:
        """List the products of two that lead to the result at the least cost."""
        classes = tuple(sorted((letter, size_class(n).start) for letter, n in sizes.items()))
        every = frozenset(range(len(self.terms)))
        tree = [every - x if self.result in x else x for x in _cheapest_groups(self.terms, classes)]
        letters = {x: self.terms[min(x)] for x in tree if len(x) == 1}
        pairings = []
        for group in sorted((x for x in tree if len(x) > 1), key=len):
            part = max((x for x in letters if x < group), key=len)
            left, right = sorted([part, group - part], key=min)
            needed, both = (
                "".join(self.terms[k] for k in every - group),
                letters[left] + letters[right],
            )
            kept = [letter for letter in dict.fromkeys(both) if letter in needed]
            if len(group) + 1 < len(every):  # vectors can then run along the longest axis
                kept.sort(key=dict(classes).__getitem__)
            letters[group] = "".join(sorted(kept, key=lambda letter: -both.count(letter)))
            pairings.append(Pairing(left, right, letters[group]))
        return pairings

    def compute(self, *arrays: np.ndarray) -> np.ndarray:
        made = {frozenset([k]): (x, self.terms[k]) for k, x in self.by_term(arrays).items()}
        sizes = self.sizes([x.shape for x in arrays])
        for left, right, letters in self.pairings({c: int(n) for c, n in sizes.items()}):
            (a, first), (b, second) = made.pop(left), made.pop(right)
            renamed = str.maketrans(dict(zip(dict.fromkeys(first + second), string.ascii_letters)))
            product = np.einsum(
                f"{first},{second}->{letters}".translate(renamed), a, b, optimize=True
            )
            made[left | right] = np.asarray(product), letters
        ((result, letters),) = made.values()
        return result.transpose([*map(letters.index, self.terms[self.result])])

    @holomorphic
    def grad(self, inputs: Sequence[Tensor], output_grads: Sequence[Tensor]) -> list[Tensor]:
        given = [*inputs[: self.result], *output_grads, *inputs[self.result :]]
        return [Einsum(self.terms, k)(*given[:k], *given[k + 1 :]) for k in self.by_term(inputs)]

    def batched(self, batch: Batch) -> Sequence[Tensor] | None:
        letter = next(c for c in spare_letters() if c not in "".join(self.terms))
        mapped = self.by_term(batch.mapped)
        terms = tuple(letter * mapped.get(k, True) + own for k, own in enumerate(self.terms))
        return [Einsum(terms, self.result)(*batch.inputs)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [tuple(map(dict(self._by_letter(shapes)).get, self.terms[self.result]))]

    def fails_on_values(self, node: Apply) -> bool:
        return False


def chain_product(factors: Sequence[Tensor]) -> Tensor:
    """Multiply three or more matrices, of which the first and the last may be vectors."""
    letters = "".join(itertools.islice(spare_letters(), len(factors) + 1))
    terms = [letters[k : k + 2] for k in range(len(factors))]
    terms[0], terms[-1] = terms[0][-factors[0].ndim :], terms[-1][: factors[-1].ndim]
    return Einsum((*terms, terms[0][:-1] + terms[-1][1:]), len(terms))(*factors)
