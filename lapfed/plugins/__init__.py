"""How plug-ins and their settings are declared, found and loaded."""
