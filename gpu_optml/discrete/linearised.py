"""A problem's equations on a level state, and how they answer a small change in it."""

from sympy import Add, Dummy, Expr, Float, S

from ..equations.description import TIME, Description, Equation
from ..equations.operators import OPERATORS, derivative, divergence, member_sum
from . import bounds

_NO_SLOPE = Float(1e-30)  # not 0, at which a gradient would have no direction
_UNDEFINED = (S.NaN, S.ComplexInfinity, S.ImaginaryUnit)


class Linearised:
    """Everything is numbered by equation. Within a family, only a member's own entry counts."""

    def __init__(self, description: Description) -> None:
        equations, self._description = description.equations, description
        levels = (_level(equation.rate) for equation in equations)
        self.rates = [S.Zero if rate.has(*_UNDEFINED) else rate for rate in levels]
        #: Along x.
        self.diffusion = [_diffusion(equation) for equation in equations]
        #: Of the Jacobian.
        self.entries: dict[tuple[int, int], Expr] = {}
        for i, rate in enumerate(self.rates):
            sums = {each: Dummy() for each in rate.atoms(member_sum)}
            held = rate.xreplace(sums)
            for j, other in enumerate(equations):
                entry = bounds.derivative(held, other.symbol)
                if other.family and other.family == equations[i].family:
                    # A sum holds the member's own term, which `sum(u^2) - u^2` takes out again.
                    for each, d in sums.items():
                        term = each.args[0].xreplace(sums)
                        entry += bounds.derivative(held, d) * bounds.derivative(term, other.symbol)
                if entry != 0 and not entry.has(*_UNDEFINED):
                    self.entries[i, j] = entry.xreplace({d: each for each, d in sums.items()})
        #: Fields that could grow, by themselves or through another.
        self.suspects = sorted(
            {i for (i, j), entry in self.entries.items() if i != j or self._may_be_positive(entry)}
        )
        #: See `Growth`.
        self.growth_may_set_in = any(
            entry.has(TIME) or (i == j and self._others_may_drive(equations[i], entry))
            for (i, j), entry in self.entries.items()
        )

    def _others_may_drive(self, own: Equation, entry: Expr) -> bool:
        at_zero = entry.xreplace({own.symbol: S.Zero})
        others = (equation.symbol for equation in self._description.equations)
        return at_zero.has(*others) and self._may_be_positive(at_zero)

    def _may_be_positive(self, expr: Expr) -> bool:
        known = {symbol: Dummy(real=True) for symbol in expr.free_symbols}
        known |= {s: Float(value) for s, value in self._description.parameter_values.items()}
        return not expr.xreplace(known).is_nonpositive


def _level(expr: Expr) -> Expr:
    if expr.func in (derivative, divergence):
        return _NO_SLOPE if expr.func is derivative else S.Zero
    if expr.func is member_sum or not expr.has(*OPERATORS):
        return expr
    return _level(expr.args[0]) if expr.func in OPERATORS else expr.func(*map(_level, expr.args))


def _diffusion(equation: Equation) -> Expr:
    """The factor on the field's own slope in its flux, as far as that is plain to see."""
    terms = (term for term in Add.make_args(equation.rate) if term.has(divergence))
    fluxes = (t.replace(divergence, lambda flux, axis: S.Zero if axis else flux) for t in terms)
    factors = (flux.coeff(derivative(equation.symbol, 0)) for flux in fluxes)
    return Add(*(factor for factor in factors if not factor.has(*OPERATORS)))
