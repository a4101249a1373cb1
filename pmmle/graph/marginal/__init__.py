"""Hidden variables: discrete ones are summed out, and continuous ones integrated out."""
