"""Bytes that leave a process: protobuf, envelopes, CloudEvents, Merkle proofs and signed notes."""
