"""The `jaxgp-online` command."""
