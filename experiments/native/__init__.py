"""The native runtime: its speed beside other runtimes, its arithmetic, its start, and its tokens."""
