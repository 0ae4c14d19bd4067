"""One file per method, on the parts that they share."""
