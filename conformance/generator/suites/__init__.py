"""The stored cases, by topic. Each module has a function `cases` that yields names with cases."""
