"""The web console: pages that call the API as their visitor, and decide nothing themselves."""
