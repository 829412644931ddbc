"""The classes that a plug-in subclasses, and what they are handed."""
