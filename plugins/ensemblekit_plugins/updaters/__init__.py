"""What each round's members see."""
