"""Reads a teacher's answers from a table, as probabilities by label.

`cells`, `class_columns` and `confidences` each look for one form of answer among the `Candidates`. `forms`
reads a row, and `numbers` parses and converts its numbers.
"""
