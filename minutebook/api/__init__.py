"""The API's requests and replies, one module for each feature, and the table of its methods."""
