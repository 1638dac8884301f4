"""CART (Breiman, Friedman, Olshen and Stone, 1984), grown to full depth: single trees, forests and AdaBoost.

`training.fit_many` is the way in. In the order that data flows:

    keys        presorts the table into int32 ranks
    builder     takes nodes depth first or best first, driven by `grower`
    criterion   gives a node's impurity and value
    splitter    draws columns (`sampling`), fetches their keys (`gathering`), and finds the best cut, of eight columns
                at a time (`histogram`) or exactly of one (`sorting`)
    partition   moves the node's rows to its children
    finishing   writes the fitted nodes, which `collection` joins and `pruning` cuts back

`masks` grows a classification forest's small subtrees whole, and `sparse_splitter` is the splitter for CSR matrices.

A *cut* is a threshold on keys, and a split's *gain* is its decrease in impurity times the node's weight. A *trim* is a
tree with tighter limits, which is the top of a deeper one and is written out from the same growth.
"""
