"""The controller's background jobs, such as status and evictions. No admission decision waits for them."""
