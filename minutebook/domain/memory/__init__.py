"""Memory, the proposals that change it, and the reflection attempts that make proposals."""
