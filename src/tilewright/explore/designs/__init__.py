"""The designs of a space: its hierarchies of memories, and their combinations with arrays under a budget."""
