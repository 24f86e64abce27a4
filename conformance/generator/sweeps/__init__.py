"""The cases that are made at run time. Each module has a function `cases` that yields `Planned` ones."""
