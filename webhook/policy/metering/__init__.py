"""What accounts held, second by second, and what that costs."""
