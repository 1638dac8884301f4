"""The rules that keep a score honest. Each reads typed columns, and gives findings with their evidence.

`columns`, `entities`, `timeline` and `duplicates` read no labels, and `arrangement` chooses the split from them.
`disguises`, `leaks`, `dominance` and `notes` read labels, and only those of training rows.
"""
