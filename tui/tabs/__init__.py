"""What a page shows under each of its digits."""
