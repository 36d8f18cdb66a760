"""Commands that set budgets and raise their thresholds."""
