"""The figures in `docs/concepts/performance.md`. Run them with `make bench`, on an idle machine."""
