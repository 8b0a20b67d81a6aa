"""Reads sbatch's options, from a command line, the environment and a script, into a request."""
