"""What a model says: its variables' roles, their supports, and their log densities."""
