"""The usage read model: tokens, spend and tool calls by time, model, project and person.

The tables hold tokens and reported costs, and no price. Each query applies the prices of the
process that answers it, so a new price needs no rebuild and cannot be mixed with an old one.
"""
