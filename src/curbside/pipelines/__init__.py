"""How the stages are wired together for each job of a workspace."""
