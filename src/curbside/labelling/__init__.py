"""The logic of the labelling app: tasks, their labels, and active learning that chooses which photo to ask next."""
