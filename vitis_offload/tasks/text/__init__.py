"""One line of text, from a reader that was trained with CTC."""
