"""ML beside Bayes in words, tables and plots, from the plain table of a comparison."""
