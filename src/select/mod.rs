//! Selects, compares and converts the rows of tables, on either side of the bus.
