"""Group runs into arms, and compare the arms' held-out scores."""
