"""Nearest neighbours: exact and approximate search, votes, and prototypes."""
