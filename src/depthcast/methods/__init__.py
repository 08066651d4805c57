"""The methods, behind one interface."""
