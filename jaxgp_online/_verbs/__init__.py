"""The functional API. The verbs check their arguments, and know no method's algebra."""
