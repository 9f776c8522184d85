"""One module a command, each with a function `command`. Nothing heavy is imported at their top."""
