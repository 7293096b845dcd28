"""`solve_ivp`: SciPy's interface on the array engine.

Inside this package time runs forwards: a backward span is solved in s = -t. `sign` turns
either time into the other, and users only ever see t.
"""
