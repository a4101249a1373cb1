"""The compiled loops and the linear algebra that families share."""
