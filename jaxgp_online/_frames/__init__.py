"""Any container of rows as typed columns."""
