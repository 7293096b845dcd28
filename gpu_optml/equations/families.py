"""Which family of fields an expression belongs to."""

from collections.abc import Mapping

from sympy import Expr, Symbol

from ..core.errors import InputError
from .description import Family
from .operators import member_sum


def family_of(expr: Expr, families: Mapping[Symbol, Family]) -> Family | None:
    """The one whose members `expr` has a value for. `families` holds each symbol's."""
    if not families or expr.func is member_sum:
        return None
    found = {families.get(expr)} if expr.is_Atom else {family_of(a, families) for a in expr.args}
    if len(found := found - {None}) > 1:
        raise InputError("this mixes two families: give them one index, or sum(...) over one")
    return found.pop() if found else None


def summed(old_sum: Expr, term: Expr, families: Mapping[Symbol, Family]) -> Expr:
    """`old_sum` with another term, which may be the same for all members, as on a wall."""
    family = family_of(old_sum.args[0], families)
    assert family is not None
    return member_sum(term) if family_of(term, families) else family.count * term
