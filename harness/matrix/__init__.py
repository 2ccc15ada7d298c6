"""Read and check matrix.yaml, and expand it into cells."""
