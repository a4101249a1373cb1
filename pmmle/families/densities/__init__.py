"""What a family is, and the densities that families extend."""
