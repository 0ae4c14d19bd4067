"""Calendar events: ways of naming a day, and the search for the names that a target follows."""
