"""The benchmark. Each module of `cases` measures one thing in a `Lab` and yields rows of figures."""
