"""How members make one prediction."""
