"""The functions that expressions may hold, under their names in the array API standard or in C."""

import math

import sympy
from sympy import Expr, Function


# SymPy's own Piecewise, Max, Min and Abs reason at length about their arguments, and take
# symbols to be complex. These only know their derivatives.
class select(Function):
    """select(c, a, b) is a where c > 0, and b elsewhere."""

    nargs = 3

    def _eval_derivative(self, symbol: sympy.Symbol) -> Expr:
        condition, *branches = self.args
        above, below = (branch.diff(symbol) for branch in branches)
        return above if above == below else select(condition, above, below)


class maximum(Function):
    nargs = 2

    def fdiff(self, argindex: int = 1) -> Expr:
        return select(self.args[0] - self.args[1], 2 - argindex, argindex - 1)


class minimum(Function):
    nargs = 2

    def fdiff(self, argindex: int = 1) -> Expr:
        return select(self.args[1] - self.args[0], 2 - argindex, argindex - 1)


class absolute(Function):
    nargs = 1

    def fdiff(self, argindex: int = 1) -> Expr:
        return select(self.args[0], 1, -1)


class floor(Function):
    nargs = 1

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.Integer(0)


class second_difference(Function):
    """Of three neighbours. It is printed as (low - 2 centre) + high, which for close values is
    exact: SymPy's own order would round, and so not conserve."""

    nargs = 3

    @classmethod
    def eval(cls, low: Expr, centre: Expr, high: Expr) -> Expr | None:
        return sympy.S.Zero if low == centre == high else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.Integer(-2 if argindex == 2 else 1)


# SymPy's own exp turns exp(1000 - 1000 x) into a product that overflows, and its hyperbolic
# functions take time that is exponential in their nesting.
class exp(Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return self


class sinh(Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return cosh(*self.args)


class cosh(Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return sinh(*self.args)


class tanh(Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 - self**2


class erf(Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return 2 / math.sqrt(math.pi) * exp(-(self.args[0] ** 2))


class erfc(Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return -erf(*self.args).fdiff()


_SMOOTH = "sin cos tan asin acos atan atan2 asinh acosh atanh log"
FUNCTIONS: dict[str, type[Function]] = {
    **{name: getattr(sympy, name) for name in _SMOOTH.split()},
    **{function.__name__: function for function in (exp, sinh, cosh, tanh, erf, erfc)},
    "select": select,
    "maximum": maximum,
    "minimum": minimum,
    "abs": absolute,
    "floor": floor,
}
