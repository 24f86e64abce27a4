"""The optional profiles, whose cases are programs. Each profile's module has a function `cases`."""
