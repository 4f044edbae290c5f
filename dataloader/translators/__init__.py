"""Internal: other libraries' transforms as our operations. None of them is imported here."""
