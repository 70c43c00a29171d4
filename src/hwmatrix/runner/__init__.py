"""Takes each cell of a plan to its verdict, side by side, and keeps the reports up to date."""
