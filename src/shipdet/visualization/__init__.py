"""Box drawing, text rendering and HTML templating."""
