"""What a wrong score costs."""
