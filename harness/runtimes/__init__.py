"""Where a process runs: on this machine, or in a container."""
