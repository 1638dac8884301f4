"""What is being predicted and how it is judged: tasks, links, losses and metrics, which `Objective` holds together.

Nothing is imported here, so that an engine can import `links` with NumPy alone.
"""
