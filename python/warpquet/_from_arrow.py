"""`from_arrow`: makes a `Table` of other libraries' data."""
