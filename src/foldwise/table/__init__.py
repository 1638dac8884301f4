"""Tables in and out, and what their columns mean."""
