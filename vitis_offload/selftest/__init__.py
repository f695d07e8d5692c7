"""The board's self-test. Only `runner` and `reading` travel to the board."""
