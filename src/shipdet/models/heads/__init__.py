"""Detection heads, which map feature maps to boxes and scores."""
