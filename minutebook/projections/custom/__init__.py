"""The read models of plugins: declared by them, and kept, scoped and erased by the host."""
