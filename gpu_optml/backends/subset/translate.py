"""From Python functions to the typed tree."""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import pairwise
from types import ModuleType
from typing import Any

from .tree import (
    ANNOTATED,
    BOOL,
    FLOAT,
    FLOATS,
    INT,
    INTS,
    MATH,
    VOID,
    Function,
    Intrinsic,
    Node,
    Record,
    Type,
    record_at,
    record_of,
)

_SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"},
    **{ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
_NUMBERS = {bool: BOOL, int: INT, float: FLOAT}
_ELEMENTS: dict[Type, str] = {FLOATS: FLOAT, INTS: INT}


class OutsideSubset(SyntaxError):
    def __init__(self, node: ast.AST) -> None:
        super().__init__(f"this cannot be compiled: {ast.unparse(node).splitlines()[0]}")


class Unit:
    """Functions that are compiled together, each after those that it calls."""

    def __init__(self) -> None:
        self.functions: dict[tuple[Any, ...], Function] = {}
        self._begun: set[tuple[Any, ...]] = set()

    def add(self, function: Callable[..., Any], records: Sequence[Record] = ()) -> Function:
        """`records` are the types of those of its parameters that are records."""
        key = function, *records
        if key not in self.functions:
            if key in self._begun:  # it calls itself
                raise OutsideSubset(_syntax(function))
            self._begun.add(key)
            self.functions[key] = _Translator(self, function, records).translate()
        return self.functions[key]


@cache
def _syntax(function: Callable[..., Any]) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


def _declared(function: Callable[..., Any]) -> dict[str, str | None]:
    """Each parameter's type; None for a record."""
    code, annotations = function.__code__, function.__annotations__
    names = code.co_varnames[: code.co_argcount]
    return {name: ANNOTATED.get(annotations.get(name, object)) for name in names}


def _block(*statements: Node) -> Node:
    return Node("block", parts=statements)


class _Translator:
    def __init__(self, unit: Unit, function: Callable[..., Any], records: Sequence[Record]) -> None:
        self._unit, self._function, given = unit, function, iter(records)
        self._parameters = {n: kind or next(given) for n, kind in _declared(function).items()}
        self._scope: dict[str, Type] = dict(self._parameters)
        if (result := ANNOTATED.get(function.__annotations__.get("return", object))) is None:
            raise OutsideSubset(_syntax(function))
        self._result = result

    def translate(self) -> Function:
        body = self._statements(_syntax(self._function).body)
        if self._result != VOID and not _returns(body):
            raise OutsideSubset(_syntax(self._function))
        name = f"{self._function.__name__.strip('_')}_{len(self._unit.functions)}"
        variables = {n: kind for n, kind in self._scope.items() if n not in self._parameters}
        return Function(name, self._parameters, variables, self._result, body)

    def _statements(self, nodes: list[ast.stmt]) -> Node:
        return _block(*map(self._statement, nodes))

    def _statement(self, node: ast.stmt) -> Node:
        match node:
            case ast.Expr(ast.Constant(str())):
                return _block()
            case ast.Expr(ast.Call() as call):
                return self._value(call)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                held = [self._hold(value) for value in values]
                pairs = zip(targets, held, strict=True)
                return _block(*held, *(self._assign(t, h.parts[0], node) for t, h in pairs))
            case ast.Assign([target], value):
                return self._assign(target, self._value(value), node)
            case ast.AugAssign(target, operator, value):
                return self._assign(target, self._value(ast.BinOp(target, operator, value)), node)
            case ast.If(test, body, otherwise):
                parts = self._as(BOOL, test), self._statements(body), self._statements(otherwise)
                return Node("if", parts=parts)
            case ast.While(test, body, []):
                return Node("while", parts=(self._as(BOOL, test), self._statements(body)))
            case ast.For(ast.Name() as name, ast.Call(ast.Name("range"), bounds, []), body, []):
                if _counts_upwards(bounds):
                    return self._loop(name, bounds, body)
            case ast.Return(None) if self._result == VOID:
                return Node("return")
            case ast.Return(ast.expr() as value):
                return Node("return", parts=(self._as(self._result, value),))
        raise OutsideSubset(node)

    def _loop(self, name: ast.Name, bounds: list[ast.expr], body: list[ast.stmt]) -> Node:
        if len(bounds) == 1:
            bounds = [ast.Constant(0), *bounds]
        held = [self._hold(bound) for bound in (*bounds, ast.Constant(1))[:3]]
        counter, stop, stride = (assignment.parts[0] for assignment in held)
        if {counter.type, stop.type, stride.type} != {INT}:
            raise OutsideSubset(name)
        advance = Node("assign", parts=(counter, Node("+", INT, (counter, stride))))
        inside = _block(self._assign(name, counter, name), self._statements(body), advance)
        return _block(*held, Node("while", parts=(Node("<", BOOL, (counter, stop)), inside)))

    def _hold(self, node: ast.expr) -> Node:
        """Assign a value to a new variable."""
        return self._assign(ast.Name(f"held_{len(self._scope)}"), self._value(node), node)

    def _assign(self, target: ast.expr, value: Node, source: ast.AST) -> Node:
        if isinstance(target, ast.Name):
            self._scope.setdefault(target.id, value.type)
        place = self._value(target)
        copies_record = isinstance(place.type, Record) and place.op != "variable"
        if place.op not in ("variable", "member", "item") or copies_record or value.type == VOID:
            raise OutsideSubset(source)
        return Node("assign", parts=(place, _converted(place.type, value, source)))

    def _as(self, wanted: Type, node: ast.expr) -> Node:
        return _converted(wanted, self._value(node), node)

    def _numbers(self, *nodes: ast.expr) -> tuple[Node, ...]:
        """All as whole numbers, or all as floats."""
        values = list(map(self._value, nodes))
        kind = INT if all(value.type == INT for value in values) else FLOAT
        return tuple(_converted(kind, v, node) for v, node in zip(values, nodes, strict=True))

    def _global(self, node: ast.expr) -> Any:
        """What a name, or a module's attribute, stands for outside the function; else None."""
        match node:
            case ast.Name(name) if name not in self._scope:
                return self._function.__globals__.get(name)
            case ast.Attribute(base, name) if isinstance(module := self._global(base), ModuleType):
                return getattr(module, name, None)
        return None

    def _value(self, node: ast.expr) -> Node:
        number = node.value if isinstance(node, ast.Constant) else self._global(node)
        if type(number) in _NUMBERS:
            return Node("constant", _NUMBERS[type(number)], detail=number)
        match node:
            case ast.Name(name) if name in self._scope:
                return Node("variable", self._scope[name], detail=name)
            case ast.Attribute(base, name):
                record = self._value(base)
                if isinstance(record.type, Record) and name in dict(record.type.members):
                    return Node("member", dict(record.type.members)[name], (record,), name)
            case ast.Subscript(base, index) if (array := self._value(base)).type in _ELEMENTS:
                return Node("item", _ELEMENTS[array.type], (array, self._as(INT, index)))
            case ast.UnaryOp(ast.USub(), operand):
                parts = self._numbers(operand)
                return Node("negative", parts[0].type, parts)
            case ast.UnaryOp(ast.Not(), operand):
                return Node("not", BOOL, (self._as(BOOL, operand),))
            case ast.BoolOp(operator, operands):
                tests = [self._as(BOOL, operand) for operand in operands]
                return _joined("and" if isinstance(operator, ast.And) else "or", tests)
            case ast.Compare(left, signs, others) if all(type(sign) in _SIGNS for sign in signs):
                pairs = zip(signs, pairwise([left, *others]), strict=True)
                tests = [Node(_SIGNS[type(s)], BOOL, self._numbers(*pair)) for s, pair in pairs]
                return _joined("and", tests)
            case ast.IfExp(test, chosen, otherwise):
                parts = self._numbers(chosen, otherwise)
                return Node("choose", parts[0].type, (self._as(BOOL, test), *parts))
            case ast.BinOp(left, operator, right) if type(operator) in _SIGNS:
                sign, parts = _SIGNS[type(operator)], self._numbers(left, right)
                if sign == "/":
                    parts = tuple(_converted(FLOAT, part, node) for part in parts)
                if (sign, parts[0].type) not in (("**", INT), ("//", FLOAT), ("%", FLOAT)):
                    return Node(sign, parts[0].type, parts)
            case ast.Call(_, _, []):
                return self._call(node)
        raise OutsideSubset(node)

    def _call(self, node: ast.Call) -> Node:
        target, arguments = self._global(node.func), node.args
        match node.func, arguments:
            case ast.Name("min" | "max" as name), [_, _, *_]:
                numbers = self._numbers(*arguments)
                return reduce(lambda a, b: Node("builtin", a.type, (a, b), name), numbers)
            case ast.Name("abs"), [_]:
                parts = self._numbers(*arguments)
                return Node("builtin", parts[0].type, parts, "abs")
            case ast.Name("int" | "float" as kind), [argument]:
                if (value := self._value(argument)).type in _NUMBERS.values():
                    return Node("convert", kind, (value,))
            case ast.Attribute(_, name), [argument] if name in MATH:
                if target is getattr(math, name):
                    return Node("builtin", FLOAT, (self._as(FLOAT, argument),), name)
            case _, [cls, address] if target is record_at:
                return Node("convert", record_of(self._global(cls)), (self._as(INT, address),))
            case _ if isinstance(target, Intrinsic):
                return Node("call", target.result, tuple(map(self._value, arguments)), target)
            case ast.Attribute(base, name), _ if target is None:
                record = self._value(base).type
                method = getattr(record.cls, name, None) if isinstance(record, Record) else None
                return self._invoke(method, [base, *arguments], node)
        return self._invoke(target, arguments, node)

    def _invoke(self, target: Any, arguments: list[ast.expr], node: ast.Call) -> Node:
        if not inspect.isfunction(target) or target.__code__.co_argcount != len(arguments):
            raise OutsideSubset(node)
        values = list(map(self._value, arguments))
        records = [value.type for value in values if isinstance(value.type, Record)]
        if len(records) != list(_declared(target).values()).count(None):
            raise OutsideSubset(node)
        function = self._unit.add(target, records)
        pairs = zip(function.parameters.values(), values, strict=True)
        return Node("call", function.result, tuple(_converted(*p, node) for p in pairs), function)


def _counts_upwards(bounds: list[ast.expr]) -> bool:
    """Of a range, as far as its text tells."""
    return len(bounds) in (1, 2) or (len(bounds) == 3 and not isinstance(bounds[2], ast.UnaryOp))


def _returns(node: Node) -> bool:
    """Whether every path through a statement ends in a `return`."""
    if node.op == "if":
        return all(map(_returns, node.parts[1:]))
    return node.op == "return" or (node.op == "block" and any(map(_returns, node.parts)))


def _converted(wanted: Type, value: Node, source: ast.AST) -> Node:
    """Only a whole number converts by itself, to a float."""
    if (value.type, wanted) == (INT, FLOAT):
        return Node("convert", FLOAT, (value,))
    if value.type != wanted:
        raise OutsideSubset(source)
    return value


def _joined(op: str, tests: list[Node]) -> Node:
    return reduce(lambda a, b: Node(op, BOOL, (a, b)), tests)
