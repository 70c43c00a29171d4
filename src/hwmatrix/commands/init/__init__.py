"""`hwmatrix init`: a first matrix for someone's project."""
