"""The kernels' working memory.

Each class describes a NumPy record, and none is instantiated. The kernels get one pointer, to a `Search`,
and allocate nothing, which keeps them free of reference counting and quick to compile.
"""
