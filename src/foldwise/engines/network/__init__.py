"""A small network for tables: learnt curves of the columns, then fully connected layers."""
