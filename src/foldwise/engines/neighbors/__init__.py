"""What k-NN fits: approximate indexes and prototypes. Searches and votes are in `models.neighbors`."""
