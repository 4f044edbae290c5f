"""Without this file, any installed package of the same name would hide this one."""
