"""One module for each way of showing a plan or a run."""
