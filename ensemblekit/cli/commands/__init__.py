"""One module for each command. It defines `command`, and imports what is slow only when that runs."""
