"""What a shortcut is: Eq. 1 and 2, overlap, the toy, planted words, and how to show them."""
