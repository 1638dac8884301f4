"""Classification and regression trees, grown to full depth: single trees, forests and AdaBoost.

In the order that data flows: `keys` ranks the columns; `growth` visits each node, where `choice` picks a split with
`lanes` (eight columns at a time) or `sorting` (one, exactly); `finishing` writes the tree out; `pruning` cuts it back.
"""
