"""Rendering the API's results as text for a terminal, or as HTML pages."""
