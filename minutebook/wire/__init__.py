"""What client and server agree on: the API's models, their protobuf form and the error table."""
