"""Rows in memory: their gold, their token ids, their splits and their batches."""
