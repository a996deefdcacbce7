"""`drift`: offline scores at a series of dates, plain and reweighted."""
