"""What every layer uses: errors, labels, checks of arguments, executors, and plain types."""
