"""A row that describes a whole image, to be compared with other rows."""
