"""Equations on a grid: a program of passes, the numbers that go with it, and its bounds."""
