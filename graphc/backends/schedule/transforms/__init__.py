"""Each transform is a frozen record that maps a kernel to one with the same results."""
