"""What a campaign leaves on disk for people to read."""
