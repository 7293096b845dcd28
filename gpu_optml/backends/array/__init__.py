"""Any right-hand side, on NumPy, CuPy or torch arrays."""
