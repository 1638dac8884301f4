"""What is being predicted and how it is judged: tasks, links, losses and metrics."""
