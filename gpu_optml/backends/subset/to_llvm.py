"""Prints the typed tree as LLVM. Arrays and records are passed as addresses."""

from collections.abc import Mapping
from typing import Any

from llvmlite import ir

from .translate import Unit
from .tree import BOOL, FLOAT, INT, VOID, Function, Intrinsic, Node, Record, Type

I64, DOUBLE, POINTER = ir.IntType(64), ir.DoubleType(), ir.PointerType()
_TYPES: dict[Type, Any] = {BOOL: ir.IntType(1), INT: I64, FLOAT: DOUBLE, VOID: ir.VoidType()}
_OPERATIONS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}


def call_named(builder: Any, name: str, result: Any, *arguments: Any, pure: bool = False) -> Any:
    """Call one of LLVM's or the C library's functions."""
    if name not in builder.module.globals:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        declared = ir.Function(builder.module, kind, name)
        if pure:
            declared.attributes.add("readnone")
            declared.attributes.add("nounwind")
    return builder.call(builder.module.globals[name], arguments)


def word_at(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(address, [I64(index) if isinstance(index, int) else index], source_etype=I64)


def llvm_module(unit: Unit, exports: Mapping[str, Function]) -> Any:
    module, made = ir.Module(), {}
    names = {function: name for name, function in exports.items()}
    for function in unit.functions.values():
        kind = ir.FunctionType(
            _type(function.result), list(map(_type, function.parameters.values()))
        )
        made[function] = ir.Function(module, kind, names.get(function, function.name))
        if function not in names:
            made[function].linkage = "internal"
        _Printer(function, made).print()
    return module


def _type(kind: Type) -> Any:
    return _TYPES.get(kind, POINTER)


class _Printer:
    def __init__(self, function: Function, made: dict[Function, Any]) -> None:
        self._function, self._made = function, made
        self._builder = ir.IRBuilder(made[function].append_basic_block())
        scope = function.parameters | function.variables
        self._variables = {name: self._builder.alloca(_type(kind)) for name, kind in scope.items()}

    def print(self) -> None:
        b, function = self._builder, self._function
        for name, argument in zip(function.parameters, self._made[function].args, strict=True):
            b.store(argument, self._variables[name])
        self._statement(function.body)
        if function.result == VOID:
            b.ret_void()
        else:
            b.unreachable()

    def _statement(self, node: Node) -> None:
        b = self._builder
        match node.op, node.parts:
            case "block", statements:
                for statement in statements:
                    self._statement(statement)
            case "assign", (place, source):
                value = self._value(source)
                if place.type == BOOL and place.op == "member":
                    value = b.zext(value, I64)
                b.store(value, self._address(place))
            case "if", (test, chosen, otherwise):
                with b.if_else(self._value(test)) as branches:
                    for branch, block in zip(branches, (chosen, otherwise), strict=True):
                        with branch:
                            self._statement(block)
            case "while", (test, body):
                head = b.append_basic_block()
                b.branch(head)
                b.position_at_end(head)
                with b.if_then(self._value(test)):
                    self._statement(body)
                    b.branch(head)
            case "return", values:
                if values:
                    b.ret(self._value(values[0]))
                else:
                    b.ret_void()
                b.position_at_end(b.append_basic_block())
            case _:
                self._value(node)

    def _address(self, node: Node) -> Any:
        if node.op == "variable":
            return self._variables[node.detail]
        base = node.parts[0]
        if isinstance(base.type, Record):
            return word_at(self._builder, self._value(base), base.type.offset(node.detail))
        return word_at(self._builder, *map(self._value, node.parts))

    def _value(self, node: Node) -> Any:
        b, kind = self._builder, _type(node.type)
        match node.op:
            case "constant":
                return kind(node.detail)
            case "member" if isinstance(node.type, Record):
                return self._address(node)
            case "member" if node.type == BOOL:
                return b.icmp_signed("!=", b.load(self._address(node), typ=I64), I64(0))
            case "variable" | "member" | "item":
                return b.load(self._address(node), typ=kind)
            case "and":
                return self._choose(*node.parts, Node("constant", BOOL, detail=False))
            case "or":
                return self._choose(
                    node.parts[0], Node("constant", BOOL, detail=True), node.parts[1]
                )
            case "choose":
                return self._choose(*node.parts)
        values = list(map(self._value, node.parts))
        match node.op:
            case "call" if isinstance(node.detail, Intrinsic):
                return node.detail.emit(b, *values)
            case "call":
                return b.call(self._made[node.detail], values)
            case "convert":
                return self._convert(values[0], node.parts[0].type, node.type)
            case "builtin":
                return self._builtin(node.detail, *values)
            case "not":
                return b.not_(values[0])
            case "negative":
                return b.neg(values[0]) if node.type == INT else b.fneg(values[0])
        if node.type == BOOL:
            return self._compare(node.op, *values)
        return self._arithmetic(node.op, *values)

    def _choose(self, test: Node, *options: Node) -> Any:
        """Only the chosen one is worked out."""
        b, arrivals = self._builder, []
        with b.if_else(self._value(test)) as branches:
            for branch, option in zip(branches, options, strict=True):
                with branch:
                    arrivals.append((self._value(option), b.block))
        result = b.phi(_type(options[0].type))
        for arrival in arrivals:
            result.add_incoming(*arrival)
        return result

    def _convert(self, value: Any, source: Type, target: Type) -> Any:
        b = self._builder
        if isinstance(target, Record):
            return b.inttoptr(value, POINTER)
        if source == BOOL:
            value, source = b.zext(value, I64), INT
        if source == target:
            return value
        return b.sitofp(value, DOUBLE) if target == FLOAT else b.fptosi(value, I64)

    def _compare(self, sign: str, left: Any, right: Any) -> Any:
        b = self._builder
        if left.type == I64:
            return b.icmp_signed(sign, left, right)
        return (b.fcmp_unordered if sign == "!=" else b.fcmp_ordered)(sign, left, right)

    def _builtin(self, name: str, first: Any, second: Any = None) -> Any:
        b = self._builder
        if name in ("min", "max"):  # Python's keep their first argument against a NaN
            return b.select(
                self._compare("<" if name == "min" else ">", second, first), second, first
            )
        if name != "abs":
            return call_named(b, name, DOUBLE, first, pure=True)
        if first.type == I64:
            return self._builtin("max", first, b.neg(first))
        return call_named(b, "llvm.fabs.f64", DOUBLE, first)

    def _arithmetic(self, sign: str, left: Any, right: Any) -> Any:
        b = self._builder
        if sign == "**":
            return call_named(b, "pow", DOUBLE, left, right, pure=True)
        if sign in _OPERATIONS:
            return getattr(b, "f" * (left.type == DOUBLE) + _OPERATIONS[sign])(left, right)
        # Python's whole numbers divide towards minus infinity.
        rest = b.srem(left, right)
        signs_differ = b.icmp_signed("<", b.xor(rest, right), I64(0))
        wraps = b.and_(b.icmp_signed("!=", rest, I64(0)), signs_differ)
        if sign == "%":
            return b.select(wraps, b.add(rest, right), rest)
        return b.sub(b.sdiv(left, right), b.zext(wraps, I64))
