"""The exact mapper. docs/mapper.md explains the method."""
