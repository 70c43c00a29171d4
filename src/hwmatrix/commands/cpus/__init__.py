"""`hwmatrix cpus --for`: the CPUs that are worth testing a file on."""
