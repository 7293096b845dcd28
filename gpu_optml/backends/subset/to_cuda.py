"""Prints the typed tree as CUDA C++. Arrays and records are passed as pointers.

The names of members and variables get an underscore, so that none is a keyword of C++.
"""

import math
import struct
from collections.abc import Callable, Mapping

from .translate import Unit
from .tree import BOOL, FLOAT, FLOATS, INT, INTS, VOID, Function, Intrinsic, Node, Record, Type

_TYPES = {
    **{BOOL: "bool", INT: "long long", FLOAT: "double"},
    **{FLOATS: "double*", INTS: "long long*", VOID: "void"},
}
# Python's meaning where C's differs: min and max keep their first argument against a NaN,
# and whole numbers divide towards minus infinity.
_PRELUDE = """\
#pragma nv_diag_suppress 177, 550  // unused functions and variables
template <class T> __device__ T py_min(T a, T b) { return b < a ? b : a; }
template <class T> __device__ T py_max(T a, T b) { return b > a ? b : a; }
template <class T> __device__ T py_mod(T a, T b) { return (a % b + b) % b; }
template <class T> __device__ T py_div(T a, T b) { return (a - py_mod(a, b)) / b; }"""
_CALLED = {"**": "pow", "//": "py_div", "%": "py_mod", "min": "py_min", "max": "py_max"}


def cuda_declarations(unit: Unit, exports: Mapping[str, Function | Record]) -> str:
    """The unit's functions, and the structs that they and `exports` need."""
    printer = _Printer({export: name for name, export in exports.items()})
    for export in exports.values():
        if isinstance(export, Record):
            printer.struct(export)
    functions = [
        line for function in unit.functions.values() for line in printer.function(function)
    ]
    return "\n".join([_PRELUDE, *printer.structs, *functions, ""])


def double_literal(value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    return f"__longlong_as_double({struct.unpack('q', struct.pack('d', value))[0]}LL)"


class _Printer:
    def __init__(self, names: dict[Function | Record, str]) -> None:
        self._names = names
        self._declared: dict[Record, str] = {}
        self.structs: list[str] = []

    def struct(self, record: Record) -> str:
        """Its name. It is declared on first use, after those inside it."""
        if record not in self._declared:
            # An inner record with no members takes no room, which C++ cannot say.
            members = [
                f"  {self._member(kind)} {name}_;"
                for name, kind in record.members
                if not _is_empty(kind)
            ]
            name = self._names.get(record, f"Record{len(self._declared)}")
            self._declared[record] = name
            self.structs += ["", f"struct {name} {{", *members, "};"]
        return self._declared[record]

    def function(self, function: Function) -> list[str]:
        parameters = ", ".join(f"{self._type(t)} {n}_" for n, t in function.parameters.items())
        head = f"{self._type(function.result)} {self._name(function)}({parameters})"
        variables = [f"{self._type(t)} {n}_{{}};" for n, t in function.variables.items()]
        body = _indented([*variables, *self._statement(function.body)])
        return ["", f"__device__ inline {head} {{", *body, "}"]

    def _name(self, function: Function) -> str:
        return self._names.get(function, function.name)

    def _type(self, kind: Type) -> str:
        return f"{self.struct(kind)}*" if isinstance(kind, Record) else _TYPES[kind]

    def _member(self, kind: Type) -> str:
        if isinstance(kind, Record):
            return self.struct(kind)
        return _TYPES[INT if kind == BOOL else kind]

    def _statement(self, node: Node) -> list[str]:
        match node.op, node.parts:
            case "block", statements:
                return [line for statement in statements for line in self._statement(statement)]
            case "assign", (place, source):
                return [f"{self._value(place)} = {self._value(source)};"]
            case "if", (test, chosen, otherwise):
                lines = [f"if ({self._value(test)}) {{", *_indented(self._statement(chosen))]
                rest = _indented(self._statement(otherwise))
                return [*lines, *(["} else {", *rest] if rest else []), "}"]
            case "while", (test, body):
                return [f"while ({self._value(test)}) {{", *_indented(self._statement(body)), "}"]
            case "return", values:
                return [" ".join(["return", *map(self._value, values)]) + ";"]
        return [self._value(node) + ";"]

    def _value(self, node: Node) -> str:
        values = list(map(self._value, node.parts))
        match node.op:
            case "constant":
                return _constant(node.detail)
            case "variable":
                return f"{node.detail}_"
            case "member" if _is_empty(node.type):
                return f"(({self._type(node.type)})nullptr)"
            case "member":
                member = f"{values[0]}->{node.detail}_"
                return f"(&{member})" if isinstance(node.type, Record) else member
            case "item":
                return "{}[{}]".format(*values)
            case "convert":
                return f"(({self._type(node.type)}){values[0]})"
            case "not" | "negative":
                return f"({'!' if node.op == 'not' else '-'}{values[0]})"
            case "and" | "or":
                return "(" + (" && " if node.op == "and" else " || ").join(values) + ")"
            case "choose":
                return "({} ? {} : {})".format(*values)
        return _in_order(node, values, lambda operands: self._operation(node, operands))

    def _operation(self, node: Node, operands: list[str]) -> str:
        name = node.op
        if isinstance(node.detail, Intrinsic):
            raise NotImplementedError("only LLVM has intrinsics")
        if node.op == "call":
            name = self._name(node.detail)
        elif node.detail == "abs":
            name = "llabs" if node.type == INT else "fabs"
        elif node.op == "builtin":
            name = node.detail
        elif name not in _CALLED:
            return "(" + f" {name} ".join(operands) + ")"
        return f"{_CALLED.get(name, name)}({', '.join(operands)})"


def _in_order(node: Node, values: list[str], operation: Callable[[list[str]], str]) -> str:
    """C++ works out operands in any order, but a call may change what another operand reads."""
    reading = [part for part in node.parts if part.op not in ("constant", "variable")]
    if len(reading) < 2 or not any(map(_calls, reading)):
        return operation(values)
    names = [f"operand{i}" for i in range(len(values))]
    held = "".join(f"auto {name} = {value}; " for name, value in zip(names, values, strict=True))
    return f"([&] {{ {held}return {operation(names)}; }}())"


def _calls(node: Node) -> bool:
    return node.op == "call" or any(map(_calls, node.parts))


def _is_empty(kind: Type) -> bool:
    return isinstance(kind, Record) and not kind.words


def _constant(value: float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"({value}LL)" if isinstance(value, int) else f"({double_literal(value)})"


def _indented(lines: list[str]) -> list[str]:
    return ["  " + line for line in lines]
