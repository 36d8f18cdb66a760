"""Works out what a tool call did, from what any harness recorded of it."""
