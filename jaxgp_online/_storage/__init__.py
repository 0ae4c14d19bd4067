"""The versioned format of files and pickles, which docs/format.md describes."""
