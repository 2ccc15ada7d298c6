"""The scheduler for a Slurm cluster.

The login node builds, sorts the jobs into tasks, and leaves them in the run's folder (`spool`). Job arrays, or an
allocation's steps, start a `node` for each task. A `Follower` takes in what they leave, and sends again what was lost.
"""
