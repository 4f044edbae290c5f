"""Boxes as annotation tools write them. Each format has a module, and `opening` chooses one."""
