"""Nearest-neighbour indexes, searches and votes."""
