"""The CPU's steps of tree growth, with a block of threads as a shard.

`rows` and `histograms` hold the kernels that use every thread. Between them, one thread of a kernel in `planning`
runs the CPU's planner and lists the next jobs. So the host launches a fixed cycle, and waits only between trees.
"""
