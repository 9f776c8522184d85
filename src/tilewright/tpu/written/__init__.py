"""Programs that users write, which name their own addresses and place their own waits."""
