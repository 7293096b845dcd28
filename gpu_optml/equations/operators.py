"""The operators of users' equations, and the vectors that some of them take or give.

A vector exists only while text is parsed. All that reaches a description is a number at each
place, made with the five kinds of node below.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeAlias

import sympy
from sympy import Expr, Function

from ..core.errors import InputError

Vector = tuple[Expr, ...]
Value: TypeAlias = Expr | Vector
#: A function's number of arguments (None for two or more), and what builds it.
Call = tuple[int | None, Callable[..., Value]]


class derivative(Function):
    """derivative(a, axis), where axis 0 is x."""


class divergence(Function):
    """divergence(a, axis) is one axis's part of a div. Unlike a derivative, it takes a flux."""


class face_mean(Function):
    """face_mean(a, axis) is the mean of a on a cell's two faces along the axis."""


class walled(Function):
    """walled(a, n) is a defined name whose walls are the description's n-th."""


class member_sum(Function):
    """Over the members of a family of fields."""


ALONG_AN_AXIS = (derivative, divergence, face_mean)
OPERATORS = (*ALONG_AN_AXIS, walled, member_sum)


def outer_parts(expr: Expr) -> Iterator[Expr]:
    """`expr` and all its parts, but none from inside a defined name that has walls."""
    yield expr
    if expr.func is not walled:
        for part in expr.args:
            yield from outer_parts(part)


def holds_derivative(expr: Expr) -> bool:
    """A defined name with walls counts as a field of its own."""
    return any(part.func in ALONG_AN_AXIS for part in outer_parts(expr))


def depth(expr: Expr) -> int:
    """How many derivatives lie inside each other."""
    inner = max(map(depth, expr.args), default=0)
    return inner + (expr.func in (derivative, divergence))


@lru_cache(maxsize=2**14)
def size(expr: Expr) -> int:
    """Its parts, where a shared one counts each time. Far quicker than to visit them all."""
    return 1 + sum(map(size, expr.args))


def scalar(value: Value, place: str = "this") -> Expr:
    if isinstance(value, tuple):
        raise InputError(
            f"{place} needs a number, not a vector: take div(v), dot(v, w), "
            "or its length sqrt(dot(v, v))"
        )
    return value


def operator_calls(dimensions: int) -> dict[str, Call]:
    def vector(value: Value, name: str) -> Vector:
        if not isinstance(value, tuple):
            raise InputError(f"{name} needs a vector, such as grad(u) or [a, b], not a number")
        return value

    def along(axis: int) -> Callable[[Value], Expr]:
        def build(value: Value) -> Expr:
            if axis >= dimensions:
                raise InputError(f"the grid has no {'xyz'[axis]} axis")
            return _unless_constant(derivative, scalar(value, f"d{'xyz'[axis]}"), axis)

        return build

    def grad(value: Value, name: str = "grad") -> Vector:
        return tuple(along(axis)(scalar(value, name)) for axis in range(dimensions))

    def div(value: Value) -> Expr:
        parts = enumerate(vector(value, "div"))
        return sympy.Add(*(divergence(part, axis) for axis, part in parts if part != 0))

    def dot(first: Value, second: Value) -> Expr:
        pairs = enumerate(zip(vector(first, "dot"), vector(second, "dot"), strict=True))
        return sympy.Add(*(_product_along(a, b, axis) for axis, (a, b) in pairs))

    return {
        **{f"d{name}": (1, along(axis)) for axis, name in enumerate("xyz")},
        "grad": (1, grad),
        "div": (1, div),
        "laplace": (1, lambda value: div(grad(value, "laplace"))),
        "dot": (2, dot),
    }


def _unless_constant(kind: type[Function], operand: Expr, axis: int) -> Expr:
    return sympy.S.Zero if operand.is_Number else kind(operand, axis)


def _product_along(a: Expr, b: Expr, axis: int) -> Expr:
    """Two gradients meet on the faces, so that an energy is the one that the flow lowers."""

    def is_normal(component: Expr) -> bool:
        parts = outer_parts(component)
        return any(part.func is derivative and part.args[1] == axis for part in parts)

    def other_terms(component: Expr) -> Expr:
        """Those with no such derivative, if it were multiplied out. They stay at the cell."""
        if not is_normal(component):
            return component
        is_polynomial = component.is_Add or component.is_Mul
        return component.func(*map(other_terms, component.args)) if is_polynomial else sympy.S.Zero

    if not (is_normal(a) and is_normal(b)):
        return a * b
    a_rest, b_rest = other_terms(a), other_terms(b)
    return face_mean((a - a_rest) * (b - b_rest), axis) + a_rest * b + (a - a_rest) * b_rest
