"""--serve: the drawn stream in a browser."""
