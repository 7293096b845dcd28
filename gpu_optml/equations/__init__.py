"""From a user's text to checked SymPy expressions."""
