"""The folders that agents work in: shared workspaces, git worktrees and scratch folders."""
