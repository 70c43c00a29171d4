"""The runner `junit-xml`: any command that writes its results as JUnit XML."""
