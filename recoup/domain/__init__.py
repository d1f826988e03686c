"""The records, money, time and errors that every other package uses."""
