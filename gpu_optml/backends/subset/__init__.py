"""Compiles the small part of Python in which the rules and the CPU's drivers are written.

`translate` turns functions into a typed tree, which `to_llvm` and `to_cuda` print. The subset:

- Values are `bool`, `int`, `float`, `Floats`, `Ints`, and records: dataclasses of those.
- Functions and methods are annotated. A record's class comes from the caller, so an annotation
  may name a protocol. A variable keeps the type that it first gets.
- Statements are assignments, `if`, `while`, `for` over a rising `range`, `return` and calls.
  No function calls itself.
- Expressions are arithmetic, comparisons, `and`, `or`, `not`, `a if test else b`, indexing,
  a module's numbers, `min`, `max`, `abs`, `int`, `float`, and `tree.MATH` from `math`.

Everything means what it does in Python, except that integers have 64 bits and nothing raises.
"""
