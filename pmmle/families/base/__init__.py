"""What densities and priors are made of: parameters, their domains, and statistics."""
