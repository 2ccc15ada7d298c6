"""The pipeline's steps, put together. Each command returns its exit status, and imports only what it needs."""
