"""The log's Merkle tree and checkpoints, and the checks of a log or a bundle against them."""
