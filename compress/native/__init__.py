"""The native runtime: its C source, the file that it reads, and its bindings for Python and JavaScript."""
