"""Support vector machines. In this engine a `Kernel` is the mathematical one, a similarity between rows."""
