"""The Relax that both importers write, and its reader."""
