"""What families are built from: parameters, domains, statistics, and densities to extend."""
