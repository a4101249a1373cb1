"""Text, HTML and plots, made from plain tables."""
