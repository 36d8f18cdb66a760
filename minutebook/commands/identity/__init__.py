"""Commands that issue and revoke API tokens, and end sign-ins to the console."""
