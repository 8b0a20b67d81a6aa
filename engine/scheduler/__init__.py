"""The scheduler: everything that a policy works with. It does no I/O and reads no clock.

All that it keeps is derived from the state, and can be rebuilt from it at any time. Nodes are
numbered, a set of nodes is a bitmap, and the resources on one node are one packed integer.
"""
