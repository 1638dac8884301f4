"""Classification and regression trees, grown to full depth: single trees, forests and AdaBoost.

In the order that data flows: `keys` ranks the columns; `growth` visits each node, where `choice` makes its `draws`,
has its keys fetched by `gathering`, and picks a split with `left_sums` and `lanes` (eight columns at a time) or
`sorting` (one, exactly); `finishing` writes the tree out; `pruning` cuts it back.

`masks` grows a classification forest's small subtrees whole. A sparse table has `sparse_keys` and `sparse_choice` in
place of `keys` and `choice`.
"""
