"""The loop, the rules between attempts, and the interfaces that the other layers meet."""
