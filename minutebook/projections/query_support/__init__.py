"""What most queries need: page tokens, points in the past and filters by owner."""
