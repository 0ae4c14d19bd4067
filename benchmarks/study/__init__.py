"""The experiments of `report.py`, one file for each section of the report."""
