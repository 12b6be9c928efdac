"""The GRBF mixture: its neurons, their learning rules and their annealing.

Each module declares one part of a model as a `State`, and holds the steps that read and change it. A step never
allocates: the model classes make room before they call in.
"""
