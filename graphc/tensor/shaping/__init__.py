"""Reading shapes, and rearranging, joining and padding tensors."""
