"""What tokens cost, and the budgets that limit it."""
