"""Reading and writing parts of tensors, and finding their places."""
