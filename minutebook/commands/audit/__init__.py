"""Records who read what, and chooses which events a bundle withholds."""
