"""The machine that a command runs on: its terminal, folders, devices, threads and processes."""
