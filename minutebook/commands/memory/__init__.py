"""Commands that stage and decide proposals, revise memory and run reflection."""
