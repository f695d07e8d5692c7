"""The landmarks of one object, such as a face or a body."""
