"""Cycles of a pair's steps that leap past its stability limit."""
