"""Linear algebra, control flow, parameters and rows: what every other layer stands on."""
