"""One module for each command, with a `run_command` that takes its flags."""
