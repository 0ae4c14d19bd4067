"""The forecaster's work on a *panel*, which is many series side by side.

`rows` turns a call's arguments into each series' rows, and `updates` learns them. `future` finds
the times and inputs to forecast at, and `results` lays out the answer. The rest serve those.
"""
