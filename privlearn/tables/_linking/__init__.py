"""Joining tables of one population into one."""
