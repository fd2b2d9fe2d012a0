"""Matrix products, and the contractions that come down to them."""
