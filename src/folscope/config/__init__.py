"""What every config section shares, and a user's functions."""
