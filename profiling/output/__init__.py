"""What a measured process printed: saving it under a cap, and reading it again."""
