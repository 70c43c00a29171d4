"""What is printed on a terminal, and in the log of a CI job."""
