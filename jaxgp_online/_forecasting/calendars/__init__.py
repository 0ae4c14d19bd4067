"""The calendars that a series' rows can follow, and how each is recognised.

A calendar works on *readings* of a clock: seconds since 1970, or plain numbers. It numbers them in
steps (`steps_to`), says which lie on it (`holds`), and lists the steps after one (`after`).
"""
