"""What containers have used over time, where that is heading, and what size would fit them."""
