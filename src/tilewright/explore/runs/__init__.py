"""What long runs need: jobs, the workers that do them, and the store that keeps their results."""
