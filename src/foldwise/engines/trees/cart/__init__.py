"""CART (Breiman, Friedman, Olshen and Stone, 1984), grown to full depth: single trees, forests and AdaBoost.

`training.fit_many` is the way in. In the order that data flows:

    keys         presorts the table into int32 ranks
    builder      takes nodes depth first or best first, and writes out the fitted ones; `grower` drives it
    splitter     draws a node's columns (`sampling`) and keeps their best cut
    partitioner  fetches the node's keys, and moves its rows to its children
    criterion    gives a node's impurity and scores cuts, eight columns at a time; `sorting` scores one column exactly
    grown        collects the trees, which `pruning` cuts back

`masks` grows a classification forest's small subtrees whole.

A *cut* is a threshold on keys, and a split's *gain* is its decrease in impurity times the node's weight. A *trim* is a
tree with tighter limits, which is the top of a deeper one and is written out from the same growth.
"""
