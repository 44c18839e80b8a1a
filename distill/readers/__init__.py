"""Reads a file, or data in memory, as examples. Imports no torch, since `predict` reads files too.

Start at `sources`. A format's reader makes a `Grid` of rows and cells; `dialects` rewrites a tool's export as
a plain grid; `layout` resolves which columns hold the text, and `supervision` which hold the gold or a
teacher's answers; `extraction` makes the examples.
"""
