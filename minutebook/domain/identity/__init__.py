"""Who owns and who accessed what: owners, API tokens, sign-ins and audited reads."""
