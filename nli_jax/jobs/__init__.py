"""One file for each job: the function that Python and the command both call."""
