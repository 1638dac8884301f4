"""The rules that keep a score honest. Each reads typed columns, and gives findings with their evidence.

`columns`, `entities`, `timeline` and `duplicates` read no labels, and `splitting` chooses the split from them.
`group_effects`, `leaks` and `notes` read labels, and only those of training rows.
"""
