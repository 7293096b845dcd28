"""Prints `rules` as CUDA C++, so that the device runs the same text as every other engine."""

import ast
import inspect
from functools import cache

from ...core import rules

BOOL, INT, FLOAT, FLOATS, VOID = "bool", "long long", "double", "double*", "void"
_TYPES = {"bool": BOOL, "int": INT, "float": FLOAT, "Floats": FLOATS, "None": VOID}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
# Python's meaning where C's differs: min and max keep their first argument against a NaN,
# and whole numbers divide towards minus infinity.
_PRELUDE = """\
template <class T> __device__ T py_min(T a, T b) { return b < a ? b : a; }
template <class T> __device__ T py_max(T a, T b) { return b > a ? b : a; }
template <class T> __device__ T py_mod(T a, T b) { return (a % b + b) % b; }
template <class T> __device__ T py_div(T a, T b) { return (a - py_mod(a, b)) / b; }"""

Typed = tuple[str, str]  # code, and its C type


class OutsideSubset(SyntaxError):
    def __init__(self, node: ast.stmt | ast.expr) -> None:
        text = ast.unparse(node).splitlines()[0]
        super().__init__(f"line {node.lineno} of the rules cannot be printed as CUDA: {text}")


@cache
def cuda_rules() -> str:
    return translate(inspect.getsource(rules))


def translate(source: str) -> str:
    """A module's whole-number constants, records and functions, as C++ declarations."""
    return _Translator().module(ast.parse(source))


class _Translator:
    def __init__(self) -> None:
        self._constants: dict[str, str] = {}
        self._records: dict[str, dict[str, str]] = {}
        self._signatures: dict[str, tuple[list[str], str]] = {}
        self._locals: dict[str, str] = {}
        self._returns = VOID

    def module(self, tree: ast.Module) -> str:
        lines, functions = [_PRELUDE], []
        for node in tree.body:
            match node:
                case ast.ImportFrom() | ast.Expr(ast.Constant(str())):
                    pass
                case ast.Assign([ast.Name(name)]) if name in _TYPES:
                    pass
                case ast.Assign([ast.Name(name)], value):
                    lines.append(f"constexpr {INT} {name} = {self._as(INT, value)};")
                    self._constants[name] = INT
                case ast.ClassDef():
                    lines += self._record(node)
                case ast.FunctionDef():
                    functions.append(node)
                case _:
                    raise OutsideSubset(node)
        lines += [self._head(function) + ";" for function in functions]
        for function in functions:
            lines += self._function(function)
        return "\n".join(lines)

    def _record(self, node: ast.ClassDef) -> list[str]:
        members = self._records[node.name] = {}
        for member in node.body:
            match member:
                case ast.AnnAssign(ast.Name(name), ast.Name("int" | "float" as kind)):
                    members[name] = _TYPES[kind]
                case ast.Expr(ast.Constant(str())):
                    pass
                case _:
                    raise OutsideSubset(member)
        return [f"struct {node.name} {{", *_declarations(members), "};"]

    def _head(self, node: ast.FunctionDef) -> str:
        """The function's C++ head. Its arguments become the names in scope."""

        def kind(annotation: ast.expr | None) -> str:
            name = ast.unparse(annotation) if annotation else ""
            if name not in _TYPES and name not in self._records:
                raise OutsideSubset(node)
            return _TYPES.get(name, f"{name}&")

        self._locals = {argument.arg: kind(argument.annotation) for argument in node.args.args}
        self._returns = kind(node.returns)
        self._signatures[node.name] = list(self._locals.values()), self._returns
        arguments = ", ".join(f"{kind} {name}" for name, kind in self._locals.items())
        # One thread runs the rules, so they must not compete with the stages for registers.
        return f"__device__ __noinline__ {self._returns} {node.name}({arguments})"

    def _function(self, node: ast.FunctionDef) -> list[str]:
        head, arguments = self._head(node), set(self._locals)
        body = self._block(node.body)
        # A Python variable lives on past the block that first sets it.
        variables = {name: kind for name, kind in self._locals.items() if name not in arguments}
        return ["", head + " {", *_declarations(variables), *body, "}"]

    def _block(self, nodes: list[ast.stmt]) -> list[str]:
        return ["  " + line for node in nodes for line in self._statement(node)]

    def _statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Expr(ast.Constant(str())):
                return []
            case ast.Expr(ast.Call() as call):
                return [self._value(call)[0] + ";"]
            case ast.Assign([target], value):
                if isinstance(target, ast.Name):
                    self._locals.setdefault(target.id, self._value(value)[1])
                place, kind = self._value(target)
                return [f"{place} = {self._as(kind, value)};"]
            case ast.AugAssign(target, operator, value):
                result = ast.copy_location(ast.BinOp(target, operator, value), node)
                return self._statement(ast.copy_location(ast.Assign([target], result), node))
            case ast.If(test, body, otherwise):
                lines = [f"if ({self._as(BOOL, test)}) {{", *self._block(body)]
                return [*lines, *(["} else {", *self._block(otherwise)] if otherwise else []), "}"]
            case ast.While(test, body, []):
                return [f"while ({self._as(BOOL, test)}) {{", *self._block(body), "}"]
            case ast.Return(None):
                return ["return;"]
            case ast.Return(ast.expr() as value):
                return [f"return {self._as(self._returns, value)};"]
        raise OutsideSubset(node)

    def _as(self, wanted: str, node: ast.expr) -> str:
        """`node` as a value of the wanted type. Only a whole number converts, to a float."""
        code, kind = self._value(node)
        if (kind, wanted) == (INT, FLOAT):
            return f"double({code})"
        if kind != wanted:
            raise OutsideSubset(node)
        return code

    def _numbers(self, *nodes: ast.expr) -> tuple[list[str], str]:
        kind = INT if all(self._value(node)[1] == INT for node in nodes) else FLOAT
        return [self._as(kind, node) for node in nodes], kind

    def _value(self, node: ast.expr) -> Typed:
        match node:
            case ast.Constant(bool(value)):
                return str(value).lower(), BOOL
            case ast.Constant(int(value)):
                return f"{value}LL", INT
            case ast.Constant(float(value)):
                return repr(value), FLOAT
            case ast.Name(name) if name in (scope := self._constants | self._locals):
                return name, scope[name]
            case ast.Attribute(ast.Name(name), member) if member in (
                members := self._records.get(self._locals.get(name, "").rstrip("&"), {})
            ):
                return f"{name}.{member}", members[member]
            case ast.Subscript(array, index):
                return f"{self._as(FLOATS, array)}[{self._as(INT, index)}]", FLOAT
            case ast.UnaryOp(ast.USub(), operand):
                (code,), kind = self._numbers(operand)
                return f"(-{code})", kind
            case ast.UnaryOp(ast.Not(), operand):
                return f"(!{self._as(BOOL, operand)})", BOOL
            case ast.BoolOp(operator, operands):
                joint = " && " if isinstance(operator, ast.And) else " || "
                return f"({joint.join(self._as(BOOL, operand) for operand in operands)})", BOOL
            case ast.Compare(left, [operator], [right]) if type(operator) in _COMPARISONS:
                (a, b), _ = self._numbers(left, right)
                return f"({a} {_COMPARISONS[type(operator)]} {b})", BOOL
            case ast.BinOp():
                return self._arithmetic(node)
            case ast.Call(ast.Name(name), _, []):
                return self._call(node, name)
        raise OutsideSubset(node)

    def _arithmetic(self, node: ast.BinOp) -> Typed:
        (a, b), kind = self._numbers(node.left, node.right)
        match node.op:
            case ast.Add() | ast.Sub() | ast.Mult():
                return f"({a} {_ARITHMETIC[type(node.op)]} {b})", kind
            case ast.Div():
                return f"({self._as(FLOAT, node.left)} / {b})", FLOAT
            case ast.Pow() if kind == FLOAT:
                return f"pow({a}, {b})", FLOAT
            case ast.FloorDiv() if kind == INT:
                return f"py_div({a}, {b})", INT
            case ast.Mod() if kind == INT:
                return f"py_mod({a}, {b})", INT
        raise OutsideSubset(node)

    def _call(self, node: ast.Call, name: str) -> Typed:
        match name, node.args:
            case "min" | "max", [_, _, *_]:
                (code, *others), kind = self._numbers(*node.args)
                for other in others:
                    code = f"py_{name}({code}, {other})"
                return code, kind
            case "abs", [argument]:
                (code,), kind = self._numbers(argument)
                return f"{'llabs' if kind == INT else 'fabs'}({code})", kind
            case "int" | "float", [argument] if self._value(argument)[1] in (BOOL, INT, FLOAT):
                return f"(({_TYPES[name]}){self._value(argument)[0]})", _TYPES[name]
        if name not in self._signatures or len(node.args) != len(self._signatures[name][0]):
            raise OutsideSubset(node)
        kinds, result = self._signatures[name]
        return f"{name}({', '.join(map(self._as, kinds, node.args))})", result


def _declarations(variables: dict[str, str]) -> list[str]:
    return [f"  {kind} {name};" for name, kind in variables.items()]
