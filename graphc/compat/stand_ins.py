"""Classes that stand for Theano's op classes, where graphc composes the same value of other ops."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from graphc.graph import Apply, Op


class _Recognizing(type):
    recognizes: Callable[[Op], bool]

    def __instancecheck__(cls, op: object) -> bool:
        return super().__instancecheck__(op) or (isinstance(op, Op) and cls.recognizes(op))


class StandIn(metaclass=_Recognizing):
    """Calling an instance builds a graph. The ops that the class ``recognizes`` count as instances."""

    build: ClassVar[Callable[..., Any]]
    options: ClassVar[tuple[str, ...]]

    def __call__(self, *inputs: object, return_list: bool = False, **named: object) -> Any:
        options = {name: getattr(self, name) for name in self.options}
        outputs = type(self).build(*inputs, **named, **options)
        return [outputs] if return_list and not isinstance(outputs, list) else outputs

    def make_node(self, *inputs: object) -> Apply:
        """Return the last node of the graph."""
        return self(*inputs, return_list=True)[0].owner


def op_class(
    *kinds: type[Op], where: Callable[[Any], bool] = lambda op: True
) -> Callable[[Callable[..., Any]], Any]:
    """Make a class of a function whose keyword-only parameters are the constructor's.

    ``isinstance`` accepts graphc's ops of the given ``kinds``, ``where`` a condition holds.
    """

    def decorate(build: Callable[..., Any]) -> Any:
        options = [
            p for p in inspect.signature(build).parameters.values() if p.kind is p.KEYWORD_ONLY
        ]
        made = dataclasses.make_dataclass(
            build.__name__,
            [
                (p.name, object) if p.default is p.empty else (p.name, object, p.default)
                for p in options
            ],
            bases=(StandIn,),
            namespace={
                "__doc__": build.__doc__,
                "build": staticmethod(build),
                "options": tuple(p.name for p in options),
                "recognizes": staticmethod(lambda op: isinstance(op, kinds) and where(op)),
            },
            unsafe_hash=True,
        )
        made.__module__ = build.__module__
        return made

    return decorate


def class_of(name: str, function: Callable[..., Any], *kinds: type[Op]) -> Any:
    """Make an ``op_class`` that takes no options, and calls a function that exists already."""

    def build(*inputs: object, **named: object) -> Any:
        return function(*inputs, **named)

    build.__name__ = name
    return op_class(*kinds)(build)
