"""The Apptainer runtime, which Singularity serves too. It needs no Docker and no root."""
