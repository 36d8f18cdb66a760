"""Confines agents with an operating-system sandbox: bubblewrap, Landlock or Seatbelt."""
