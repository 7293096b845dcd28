"""Runs a reaction-diffusion problem, on one rank or many: from the options to the result."""
