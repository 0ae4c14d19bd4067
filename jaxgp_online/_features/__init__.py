"""Typed columns as the numbers that a kernel sees."""
