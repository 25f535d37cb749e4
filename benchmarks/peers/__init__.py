"""Other GPU libraries on the standard workloads."""
