"""Reading delimited text files, as people save them."""
