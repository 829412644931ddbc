"""The training server and its client. The server reaches sources by `Ask`, on any engine."""
