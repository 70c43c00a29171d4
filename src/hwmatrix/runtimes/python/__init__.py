"""Python: wheels in a virtual environment, and pytest."""
